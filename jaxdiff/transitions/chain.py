"""Long steps from short ones, by Chapman and Kolmogorov's equation on a lattice.

The kernel between the nodes is scaled to a Markov chain that keeps the speed measure. So however
coarse the lattice, it is a proper process with the model's own stationary law.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..numerics.batching import column
from ..numerics.tracing import array_module, frozen
from .kernel import Kernel
from .lamperti import Sites, Values

Masses = Float[Array, "... nodes"]

# A normal step's variance, over the squared spacing, at which its variance on the lattice errs by
# 8π² r exp(-2π² r), or 1e-5.
RESOLVED = 0.8
_SINKHORN_ROUNDS = 2


class Lattice(NamedTuple):
    """Nodes on the line coordinate, their widths there, and a step that they resolve.

    Attributes:
        doublings: If the series is regular, how often the sub-step is doubled to make its step.
    """

    line: Float[Array, " nodes"]
    widths: Float[Array, " nodes"]
    substep: Float[Array, ""]
    doublings: Float[Array, ""]

    @classmethod
    def of(
        cls, line: Array, widths: Array, spacing: Array, longest: Array, spare: int, regular: bool
    ) -> Self:
        """For a batch, from the spacing in U. A regular step is 2^doublings + `spare` parts."""
        xp, shortest, digits = array_module(spacing, longest), RESOLVED * spacing**2, _digits(line)
        if not regular:
            return cls(line, widths, xp.maximum(shortest, longest / (2**digits - 1)), 0 * shortest)
        most = xp.floor(xp.log2(xp.maximum(longest / shortest - spare, 1.0)))
        doublings = xp.minimum(most, digits + 4)
        fitted = longest / (2**doublings + spare)
        return cls(line, widths, xp.maximum(fitted, shortest) if spare else fitted, doublings)


def _digits(line: Array) -> int:
    """Diffusion crosses a lattice in about 2^digits sub-steps."""
    return 2 * (line.shape[-1] - 1).bit_length()


class MarkovChain(NamedTuple):
    """`powers` moves masses by 1, 2, 4, ... sub-steps; or by the last alone, for regular steps."""

    sites: Sites
    log_widths: Float[Array, " nodes"]
    log_scales: Float[Array, " nodes"]
    powers: Float[Array, "digits nodes nodes"]

    @classmethod
    def of(cls, kernel: Kernel, lattice: Lattice, regular: bool) -> Self:
        sites = kernel.lamperti.at(lattice.line)
        log_widths = jnp.log(lattice.widths) + sites.log_pace
        logs = kernel.log_density(column(sites), sites, lattice.substep) + log_widths
        shift = frozen(logs).max(axis=1)
        matrix, log_scales = jnp.exp(logs - shift[:, None]), jnp.zeros_like(shift)
        for _ in range(_SINKHORN_ROUNDS):
            log_sums = shift + jnp.log(matrix @ jnp.exp(log_scales))
            log_scales = jnp.clip((log_scales - log_sums) / 2, -1.0, 1.0)
        matrix *= jnp.exp(log_scales)
        matrix /= matrix.sum(axis=1, keepdims=True)

        def square(power: Array, level: Any) -> tuple[Array, Any]:
            if not regular:
                return _flushed(power @ power), power
            wanted = level < lattice.doublings
            return jax.lax.cond(wanted, lambda: _flushed(power @ power), lambda: power), None

        levels = np.arange(_digits(lattice.line) + 4 * regular)
        last, powers = jax.lax.scan(square, _flushed(matrix), levels)
        return cls(sites, log_widths, log_scales, last[None] if regular else powers)

    def advance(self, masses: Masses, substeps: Array) -> Masses:
        """Move masses on by a whole number of sub-steps, one binary digit of it at a time."""
        if len(self.powers) == 1:
            return masses @ self.powers[0]

        def apply(masses: Array, inputs: tuple) -> tuple[Array, None]:
            place, power = inputs
            return jnp.where((substeps // place % 2 > 0)[..., None], masses @ power, masses), None

        return jax.lax.scan(apply, masses, (2.0 ** np.arange(len(self.powers)), self.powers))[0]

    def log_entry(self, kernel: Kernel, sites: Sites, dt: Array) -> Values:
        """The log-probability of each node, a short `dt` after each of the sites."""
        logs = kernel.log_density(column(sites), self.sites, dt[..., None])
        return jax.nn.log_softmax(logs + (self.log_widths + self.log_scales))

    def log_exit(self, kernel: Kernel, sites: Sites, dt: Array) -> Values:
        """The log-density of each site, a short `dt` after each node, by detailed balance."""
        masses = 2 * self.sites.action + self.log_widths
        return self.log_entry(kernel, sites, dt) + 2 * sites.action[..., None] - masses


def _flushed(matrix: Array) -> Array:
    """Without entries whose products are subnormal, which a processor is slow on."""
    return jnp.where(matrix > 1e-140, matrix, 0.0)
