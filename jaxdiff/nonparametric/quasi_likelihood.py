"""The Gaussian quasi-likelihood of block means, with its score and information.

The filter forgets quickly, so the series is cut into overlapping lanes that run side by side.
"""

from functools import partial
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..numerics.record import Record
from .blocks import Blocks
from .chunks import over_chunks
from .cumulants import HORIZONS, nearest_horizon, step_cumulants
from .family import Family
from .filtering import Dynamics, Forecast, MomentFilter, Row, differentiate

_LANES, _LANE_LENGTH, _WARM_UP = 16, 96, 16
_NODES_PER_INTERVAL = 4


class Scores(NamedTuple):
    """Sums over the blocks.

    Attributes:
        squares: The diagonal of the scores' outer product.
        visits: How often the hidden state was at each node.
    """

    loglik: Float[Array, ""]
    score: Float[Array, " k"]
    information: Float[Array, "k k"]
    squares: Float[Array, " k"]
    visits: Float[Array, " nodes"]


class QuasiLikelihood(Record):
    """As a function of a family's coefficients. Steps reach the first `horizons` of the table."""

    family: Family
    filter: MomentFilter
    blocks: Blocks
    horizons: Int[Array, ""]
    bases: Float[Array, "2 nodes k"]

    @classmethod
    def of(cls, family: Family, blocks: Blocks, step: Float[Array, ""]) -> Self:
        def longest(index: Array) -> Array:
            steps = blocks.take(index).gap / step
            return jnp.max(steps, where=steps <= HORIZONS[-1], initial=0.0)

        horizons = nearest_horizon(over_chunks(longest, blocks.total, 1024, jnp.maximum)) + 1
        x = family.axis.from_unit(jnp.linspace(0, 1, _NODES_PER_INTERVAL * family.intervals + 1))
        bases = jnp.stack([family.drift_basis(x), family.log_variance_basis(x)])
        start = jnp.stack([family.pilot.mean, family.pilot.sd**2, 0.0, 0.0])
        return cls(family, MomentFilter(family.axis, x, step, start), blocks, horizons, bases)

    def dynamics(self, theta: Float[Array, " k"], orders: int) -> Dynamics:
        (drift, log_variance), x, step = self.bases @ theta, self.filter.nodes, self.filter.step
        cumulants = step_cumulants(x, drift, jnp.exp(log_variance), step, self.horizons, orders)
        return Dynamics(cumulants, self.family.noise_variance(theta))

    @eqx.filter_jit  # traced once for all its callers
    def scores(self, theta: Float[Array, " k"]) -> Scores:
        jacobian = jax.jacfwd(self.dynamics)(theta, 2)
        return filter_scores(self.filter, self.blocks, self.dynamics(theta, 4), jacobian)


def filter_scores(
    filter_: MomentFilter, blocks: Blocks, dynamics: Dynamics, jacobian: Dynamics
) -> Scores:
    """The first block of a path, and the first after a long gap, are only conditioned on."""
    lanes = min(_LANES, -(-len(blocks.sums) // _LANE_LENGTH))
    position = jnp.arange(-_WARM_UP, _LANE_LENGTH)[:, None]
    start = jnp.tile(filter_.start[:3], (lanes, 1))
    d_start = (jnp.zeros((lanes, len(jacobian.noise_variance))),) * 2

    def chunk(indices: Array) -> Scores:
        taken = blocks.take(indices[::_LANE_LENGTH] + position)
        linked = (taken.gap <= HORIZONS[-1] * filter_.step) & (position > -_WARM_UP)
        gap = jnp.where(linked, taken.gap, 0.0)
        horizon = nearest_horizon(gap / filter_.step)
        rows = Row(taken.value, taken.members, taken.blur * linked, gap, horizon, linked)
        _, forecast = jax.lax.scan(jax.vmap(partial(filter_.advance, dynamics)), start, rows)
        _, tangents = jax.lax.scan(
            jax.vmap(partial(differentiate, jacobian)), d_start, (rows, forecast)
        )
        scored, slopes = linked & (position >= 0), forecast.slopes
        shares = slopes.weights * scored[..., None]
        visits = jnp.zeros_like(filter_.nodes).at[slopes.nodes].add(shares)
        return Scores(*_gaussian(forecast, *tangents, scored), visits)

    return over_chunks(chunk, blocks.total, lanes * _LANE_LENGTH)


def _gaussian(
    forecast: Forecast, d_mean: Array, d_variance: Array, scored: Array
) -> tuple[Array, Array, Array, Array]:
    variance = jnp.where(scored, forecast.variance, 1.0).ravel()
    precision = scored.ravel() / variance
    z = forecast.residual.ravel() * jnp.sqrt(precision)
    # Scaled so that both residuals, z and (z² - 1) / √2, have unit variance if z is Gaussian.
    location = d_mean.reshape(len(z), -1) * jnp.sqrt(precision)[:, None]
    scale = d_variance.reshape(len(z), -1) * (precision / 2**0.5)[:, None]
    excess = (z**2 - 1) / 2**0.5
    squares = jnp.ones(len(z)) @ (location * z[:, None] + scale * excess[:, None]) ** 2
    loglik = -0.5 * jnp.sum(z**2 + jnp.log(variance))
    information = location.T @ location + scale.T @ scale
    return loglik, z @ location + excess @ scale, information, squares
