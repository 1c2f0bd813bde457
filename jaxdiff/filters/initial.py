"""The law of the first state of each path: stationary, or flat."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Bool, Float

from ..models.speed import SpeedMeasure
from ..models.table import Table
from ..numerics.tracing import frozen
from ..observations.base import Observation
from ..series import Series
from ..transitions.lamperti import Lamperti, Sites
from .base import at_rows

_MOST_PATHS, _MOST_ROWS = 32, 16
_RAREST = 1e-4  # a tail probability
_IMPLAUSIBLE = 3.7  # its normal score


def log_normaliser(lamperti: Lamperti, wide: Table, stationary: Array) -> Float[Array, ""]:
    """The logarithm of the speed measure's total, on the scale of `lamperti`; NaN if infinite.

    The filter's own table ends with the data, so the mass is summed on a `wide` one.
    """
    mesh, (low, high) = wide.mesh, lamperti.extent
    centre = jnp.clip(frozen(mesh.span)[0], 0.9 * low + 0.1 * high, 0.1 * low + 0.9 * high)
    origin = jnp.clip(jnp.round(mesh.position(centre)), 0, mesh.cells).astype(int)
    speed = SpeedMeasure.of(wide, origin)
    there = 2 * lamperti.at(mesh.line(origin)[0]).action + jnp.log(wide.volatility[2 * origin])
    return speed.log_total + there + jnp.where(speed.is_finite | ~stationary, 0.0, jnp.nan)


def log_initial(sites: Sites, log_volatility: Array, normaliser: Array, stationary: Array) -> Array:
    """The first state's log-density for each unit of U. A flat law is flat in the state."""
    return jnp.where(stationary, 2 * sites.action - normaliser, log_volatility)


def is_plausible(
    wide: Table, observation: Observation, series: Series, rate: Array, pooled: bool
) -> Bool[Array, ""]:
    """Whether the model has a stationary law, and the first values could have come from it."""
    starts = jnp.nonzero(
        series.first & series.mask, size=_MOST_PATHS if pooled else 1, fill_value=-1
    )[0]
    rows, exists = starts[:, None] + np.arange(_MOST_ROWS), starts >= 0
    y, seen, first, gaps, inputs = at_rows(
        (series.values, series.mask, series.first, series.gaps, series.inputs), rows
    )
    # The state barely moves over its first few rows, so averaging them sees through the noise.
    ahead = jnp.where(first, 1 / rate, gaps) @ (np.tri(_MOST_ROWS) * (np.arange(_MOST_ROWS) > 0)).T
    signal, scale = observation.given(inputs).locate(y)
    early = (seen & (ahead * rate < 0.1)).at[:, 0].set(True)
    precisions = jnp.where(early, (scale[:, :1] / scale) ** 2, 0.0)
    total = precisions.sum(1, keepdims=True)
    level = (precisions * signal).sum(1, keepdims=True) / total
    error = scale[:, :1] / jnp.sqrt(total)

    speed = SpeedMeasure.of(wide, jnp.round(wide.mesh.position(wide.mesh.span[0])))
    ranks = ndtr((level - wide.x[::2]) / error) @ jnp.exp(speed.log_mass - speed.log_total)
    ranks, paths = jnp.where(exists, ranks, 0.5), exists.sum()
    typical = (jnp.minimum(ranks, 1 - ranks) * paths > _RAREST).all()
    # Several paths must be plausible together: not all on one side, nor all at one point.
    shift = (ranks - 0.5).sum() * np.sqrt(12)
    scatter = (((ranks - 0.5) ** 2).sum() - paths / 12) * np.sqrt(180)
    together = jnp.maximum(jnp.abs(shift), jnp.abs(scatter)) < _IMPLAUSIBLE * jnp.sqrt(paths)
    return speed.is_finite & typical & together
