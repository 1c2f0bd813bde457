"""Which law the first state of each path has."""

import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Bool

from ..models import Diffusion
from .kalman import is_linear, linear_equilibrium
from .track import Errors, Track

_MOST_ROWS = 16
_IMPLAUSIBLE = 3.7  # a normal score; a stationary path exceeds it once in 5000


def starts_stationary(
    model: Diffusion, errors: Errors, track: Track, relaxation_rate: Array
) -> Bool[Array, ""]:
    """Whether the model has a stationary law, under which the first values are plausible."""
    # The state barely moves over its first few rows, so averaging them sees through the noise.
    elapsed = jnp.cumsum(jnp.where(track.observed, track.gaps, 0.0), axis=1)
    early = track.observed & (elapsed * relaxation_rate < 0.1)
    early &= jnp.cumsum(track.observed, axis=1) <= _MOST_ROWS
    precisions = jnp.where(early, errors.sd(track.y_sd) ** -2, 0.0)
    present = early.any(axis=1)
    total = jnp.where(present, precisions.sum(1), 1.0)
    first = (precisions * track.y).sum(1) / total

    if is_linear(model):
        law = linear_equilibrium(model)
        exists, scores = law.precision > 0, (first - law.mean) / jnp.sqrt(law.sd**2 + 1 / total)
    else:
        stationary = model.stationary()
        below = ndtr((first[:, None] - stationary.nodes) * jnp.sqrt(total)[:, None])
        exists, scores = stationary.exists, ndtri(jnp.clip(below @ stationary.weights, 0, 1))

    # Several paths must be plausible together: not all on one side, nor all at one point.
    scores, paths = jnp.where(present, scores, 0.0), present.sum()
    spread = 2 / (9 * paths)
    scatter = (jnp.cbrt((scores**2).sum() / paths) - 1 + spread) / jnp.sqrt(spread)
    centred = jnp.abs(scores.sum()) < _IMPLAUSIBLE * jnp.sqrt(paths)
    return exists & centred & (jnp.abs(scatter) < _IMPLAUSIBLE)
