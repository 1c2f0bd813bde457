"""The Gaussian quasi-likelihood of block means, with its score and information.

The filter forgets quickly, so the series is cut into overlapping lanes that run side by side.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .blocks import Blocks
from .chunks import over_chunks
from .cumulants import RUNGS, nearest_rung
from .filtering import Dynamics, Filter, Forecast, Row, differentiate

_LANES, _LANE_LENGTH, _WARM_UP = 16, 96, 16


class Evidence(NamedTuple):
    """Sums over the blocks.

    Attributes:
        score_squares: The diagonal of the scores' outer product.
        visits: How often the hidden state was at each node.
    """

    loglik: Float[Array, ""]
    score: Float[Array, " k"]
    information: Float[Array, "k k"]
    score_squares: Float[Array, " k"]
    visits: Float[Array, " nodes"]


def evidence(filter_: Filter, blocks: Blocks, dynamics: Dynamics, jacobian: Dynamics) -> Evidence:
    lanes = min(_LANES, -(-len(blocks.sums) // _LANE_LENGTH))
    position = jnp.arange(-_WARM_UP, _LANE_LENGTH)[:, None]
    start = jnp.tile(filter_.start[:3], (lanes, 1))
    d_start = (jnp.zeros((lanes, len(jacobian.noise_variance))),) * 2

    def chunk(indices: Array) -> Evidence:
        taken = blocks.take(indices[::_LANE_LENGTH] + position)
        linked = (taken.gap <= RUNGS[-1] * filter_.step) & (position > -_WARM_UP)
        gap = jnp.where(linked, taken.gap, 0.0)
        rung = nearest_rung(gap / filter_.step)
        rows = Row(taken.value, taken.members, taken.blur * linked, gap, rung, linked)
        _, forecast = jax.lax.scan(jax.vmap(partial(filter_.advance, dynamics)), start, rows)
        _, tangents = jax.lax.scan(
            jax.vmap(partial(differentiate, jacobian)), d_start, (rows, forecast)
        )
        scored, slopes = linked & (position >= 0), forecast.slopes
        shares = slopes.weights * scored[..., None]
        visits = jnp.zeros_like(filter_.nodes).at[slopes.nodes].add(shares)
        return Evidence(*_gaussian(forecast, *tangents, scored), visits)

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
