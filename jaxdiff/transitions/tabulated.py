"""One step's density between all pairs of states, tabulated once for a regular series."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..numerics.batching import column
from ..numerics.interpolation import interpolate, interpolate_pairs, invert
from ..numerics.tracing import frozen
from .chain import MarkovChain
from .kernel import Kernel
from .lamperti import MARGIN, Sites, Values

_LEAST_SIZE = 128  # smaller tables are padded to it, and so share the filter's programs
_UNDERFLOW = 1e-100


class StepTable(NamedTuple):
    """A grid that is even in U.

    Attributes:
        logs: The log-density for each unit of the speed measure, less Brownian motion's. It is
            symmetric, and smooth up to a wall.
        positions: Those on the grid of the edges of the model's table.
        size: The number of the grid's nodes.
    """

    logs: Float[Array, "padded padded"]
    positions: Float[Array, " edges"]
    size: Float[Array, ""]

    @classmethod
    def of(cls, kernel: Kernel, chain: MarkovChain, dt: Array, substep: Array) -> Self:
        """The step leads onto the lattice, along it, and off it again, if it has room for that."""
        lamperti, size = kernel.lamperti, len(chain.log_widths)
        u, inside = frozen(lamperti.edges.u), np.array([MARGIN, lamperti.table.mesh.cells - MARGIN])
        positions = (u - u[MARGIN]) * ((size - 1) / jnp.ptp(u[inside]))
        places = invert(positions, np.arange(size), inside)[0]
        grid = lamperti.at(lamperti.table.mesh.line(places)[0])

        entry = jnp.exp(chain.log_entry(kernel, grid, substep))
        entry = jnp.where(entry > _UNDERFLOW, entry, 0.0)
        log_masses = 2 * chain.sites.action + chain.log_widths
        # Relative to each state's own mass, so that a steep drift cannot overflow.
        leave = jnp.exp(jnp.minimum(2 * grid.action[:, None] - log_masses, 230.0)) * entry
        density = entry @ chain.powers[0] @ leave.T
        taken = (density > _UNDERFLOW) & (frozen(dt / substep) > 2.999)
        direct = kernel.log_density(column(grid), grid, dt)
        logs = jnp.where(taken, jnp.log(jnp.where(taken, density, 1.0)), direct)
        brownian = -((grid.u - grid.u[:, None]) ** 2) / (2 * dt) - jnp.log(2 * np.pi * dt) / 2
        logs = jnp.pad(logs - brownian - 2 * grid.action, (0, max(_LEAST_SIZE - size, 0)))
        return cls(logs, positions, jnp.full((), size, float))


class TabulatedKernel(Kernel):
    """For the table's own step alone."""

    table: StepTable

    def step(self, start: Sites, end: Sites, dt: Array) -> tuple[Values, Values]:
        logs, positions, size = self.table
        positions, size, mesh = frozen((positions, size, self.lamperti.table.mesh))
        pair = (interpolate(positions[:, None], mesh.position(s.line))[0] for s in (start, end))
        move, shift = end.u - start.u, start.drift * dt
        correction = interpolate_pairs(logs, size, *pair) + 2 * end.action
        return move - shift, correction + start.drift * (shift / 2 - move)
