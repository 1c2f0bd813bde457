"""The transition density over a short step, with a small relative error far into its tails.

In the Lamperti transform U, whose drift is μ, Girsanov's theorem gives the density as that of
Brownian motion, times exp(∫μ dU), times the mean of exp(-∫V dt) over Brownian bridges, where
V = (μ² + μ')/2. The logarithm of that mean is expanded here, leaving an error of order dt⁴.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..models import Diffusion
from ..models.domain import Domain

_PADDING = 12  # nodes at each end, which the differences spoil
_DERIVATIVE = np.array([1.0, -8.0, 0.0, 8.0, -1.0]) / 12
_CELL = np.array([0.0, -1.0, 13.0, 13.0, -1.0]) / 24
_CUBICS = np.linalg.inv(np.vander(np.arange(-1, 3)))  # each is one at a knot, zero at the others


class Site(NamedTuple):
    """What the expansion needs of the model at a state. Slopes are in U."""

    lamperti: Float[Array, "..."]
    log_volatility: Float[Array, "..."]
    drift: Float[Array, "..."]
    drift_slope: Float[Array, "..."]
    drift_integral: Float[Array, "..."]
    potential: Float[Array, "..."]
    potential_slope: Float[Array, "..."]
    potential_bend: Float[Array, "..."]
    potential_fourth: Float[Array, "..."]


class Table(NamedTuple):
    """Sites at even steps of the domain's line coordinate, so that the model is evaluated once."""

    domain: Domain
    line: Float[Array, " size"]
    sites: Float[Array, "size fields"]

    @classmethod
    def of(cls, model: Diffusion, ends: Float[Array, " 2"], size: int) -> Self:
        domain = model.support
        low, high = domain.to_line(ends)
        spacing = (high - low) / (size - 1)
        line = low + spacing * np.arange(-_PADDING, size + _PADDING)
        x = domain.from_line(line)
        volatility, drift = model.volatility_at(x), model.unit_drift(x)
        du = spacing * domain.line_slope(line) / volatility

        def slope(values: Array) -> Array:
            return _stencil(values, _DERIVATIVE) / du

        def integral(rises: Array) -> Array:
            cells = _stencil(rises, _CELL)
            # Summed from the middle, so that a steep end cannot round the rest away.
            half = len(cells) // 2
            left = -jnp.cumsum(cells[:half][::-1])[::-1]
            return jnp.append(left, jnp.cumulative_sum(cells[half:-1], include_initial=True))

        drift_slope = slope(drift)
        potential = (drift**2 + drift_slope) / 2
        potential_slope = slope(potential)
        potential_bend = slope(potential_slope)
        sites = Site(
            integral(du),
            jnp.log(volatility),
            drift,
            drift_slope,
            integral(drift * du),
            potential,
            potential_slope,
            potential_bend,
            slope(slope(potential_bend)),
        )
        kept = slice(_PADDING - 1, 1 - _PADDING)
        return cls(domain, line[kept], jnp.stack(sites, axis=-1)[kept])

    def at(self, x: Float[Array, "..."]) -> Site:
        """The site at each state, by cubic interpolation; that at the nearer end if outside."""
        inside = jnp.clip(self.domain.to_line(x), self.line[1], self.line[-2])
        position = (inside - self.line[0]) / (self.line[-1] - self.line[0]) * (len(self.line) - 1)
        cell = jnp.clip(jnp.floor(position), 1, len(self.line) - 3)
        fraction = (position - cell)[..., None]
        weights = jnp.polyval(_CUBICS, fraction)
        first = cell.astype(int).ravel() - 1
        near = jax.vmap(lambda row: jax.lax.dynamic_slice_in_dim(self.sites, row, 4))(first)
        # A sum is stored, where XLA would redo a formula's work for every pair of sites.
        return Site(*(jnp.moveaxis(near.reshape(*weights.shape, -1), -1, 0) * weights).sum(-1))

    def state(self, lamperti: Float[Array, "..."]) -> Float[Array, "..."]:
        """Roughly, the state with a given Lamperti transform; within the table's ends."""
        scale = jnp.ptp(self.sites[:, 0])  # interp assumes gaps that are not tiny
        line = jnp.interp(lamperti / scale, self.sites[1:-1, 0] / scale, self.line[1:-1])
        return self.domain.from_line(line)


def _stencil(values: Array, weights: np.ndarray) -> Array:
    """Weighted sums of each value and its two neighbours on either side."""
    neighbours = np.clip(np.arange(len(values))[:, None] + np.arange(-2, 3), 0, len(values) - 1)
    return values[neighbours] @ weights


def short_step(start: Site, end: Site, dt: Array) -> tuple[Array, Array]:
    """The density at `end` is N(residual; 0, dt) exp(correction). Returns those two."""
    move = end.lamperti - start.lamperti
    turn, bends = (
        end.potential_slope - start.potential_slope,
        start.potential_bend + end.potential_bend,
    )
    fourth = (start.potential_fourth + end.potential_fourth) / 2
    along_line = (start.potential + end.potential) / 2 - move * turn / 10 + move**2 * bends / 120
    # What the bridge's spread about that line adds to the mean of V, and takes off by its variance.
    spread = dt * (bends / 24 - move**2 * fourth / 120) + dt**2 * fourth / 240
    variance = dt**2 * (start.potential_slope + end.potential_slope) ** 2 / 96
    tilt = dt * (start.drift**2 / 2 - along_line - spread + variance)
    girsanov = end.drift_integral - start.drift_integral - start.drift * move
    residual = move - start.drift * dt
    # In a steep drift or beside a singular end the series diverges. It must not blow up there.
    ceiling = 1 + residual**2 * (1 / (3 * dt + 1e-100))
    return residual, jnp.minimum(girsanov + tilt, ceiling) - end.log_volatility
