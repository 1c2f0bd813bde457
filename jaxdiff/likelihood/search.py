"""The search for the highest of several maxima."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from ..numerics.driver import Minimum, Vector, differentiable, minimise
from ..numerics.linear import solve_positive
from ..numerics.secant import secant_descent
from ..numerics.tracing import frozen
from .criterion import NegativeLoglik
from .initial import signal_share


def search(criterion: NegativeLoglik, start: Vector, optimizer: Any) -> Minimum:
    """Maximise the likelihood; again from the other side if the noise level is in doubt.

    Short or weakly correlated series often have one maximum with quick dynamics and little
    noise, and another with slow dynamics and much noise.
    """
    still = frozen(criterion)
    start = _within_reach(still, frozen(start))

    def descend(start: Vector) -> Minimum:
        if optimizer is None:
            return secant_descent(still, start, still.is_sd)
        return minimise(still, start, optimizer)

    def attempt(best: Minimum, is_first: Array) -> tuple[Minimum, None]:
        again = jnp.where(_in_doubt(still, best), _opposite(still, best.z), jnp.nan)
        found = descend(jnp.where(is_first, start, again))
        gain = still.count * (best.value - found.value)
        better = is_first | (gain > 1e-3) | (found.converged & ~best.converged & (gain > -1e-3))
        chosen = jax.tree.map(lambda new, old: jnp.where(better, new, old), found, best)
        return chosen._replace(steps=best.steps + found.steps), None

    if not still.is_sd.any():
        return differentiable(criterion, descend(start))
    blank = Minimum(start, jnp.array(jnp.inf), jnp.array(False), jnp.array(0))
    return differentiable(criterion, jax.lax.scan(attempt, blank, jnp.array([True, False]))[0])


def _within_reach(criterion: NegativeLoglik, z: Vector) -> Vector:
    """Raise an unknown noise level until it can explain the observations outside the domain."""
    (model, errors), track = criterion.unpack(z), criterion.track
    if model.support.is_line or not criterion.is_sd.any():
        return z
    outside = -jnp.min(model.support.clearance(track.y), where=track.observed, initial=0.0)
    reach = jnp.abs(errors.reach(12.0)).min() * errors.sd(None)
    return z + criterion.is_sd * jnp.log(jnp.maximum(1.3 * outside / reach, 1.0))


def _ceiling(criterion: NegativeLoglik) -> Array:
    """The noise variance that would explain the whole of the increments."""
    track = criterion.track
    moved = track.moved
    return jnp.where(moved, (track.y - track.previous_y) ** 2, 0.0).sum() / (2 * moved.sum())


def _in_doubt(criterion: NegativeLoglik, best: Minimum) -> Bool[Array, ""]:
    """Whether few relaxation times, or few rows within one, tell the noise from the dynamics."""
    sketch, count = criterion.sketch, criterion.count
    decay = jnp.exp(-sketch.rate * jnp.mean(criterion.track.steps))
    # The autocorrelation at lag two, against its standard error.
    weak = (signal_share(sketch) * decay) ** 2 * jnp.sqrt(count) < 6
    doubtful = weak | (count < 300) | (criterion.noise_share(best.z) < 1e-3)
    # A quadrature that stalled the first search would stall a second.
    exact = criterion.layouts[criterion.method.rung].finer is None
    return jnp.where(best.converged, doubtful, exact | (count < 300))


def _opposite(criterion: NegativeLoglik, z: Vector) -> Vector:
    """A start with the other kind of noise level, and the model's clock changed to suit it."""
    ceiling, is_sd = _ceiling(criterion), criterion.is_sd
    share = (criterion.space.values(z) @ is_sd) ** 2 / ceiling
    target = jnp.where(share < 0.4, 0.8, 0.05)
    speed = jnp.log((1 - target) / jnp.clip(1 - share, 0.05, 1.0))
    sketch, model = criterion.sketch, criterion.unpack(z)[0]
    x = model.support.clip(sketch.bins.level, 0.01 * sketch.spread)

    def curves(z: Vector) -> Array:
        model = criterion.unpack(z)[0]
        return jnp.stack([model.drift_at(x), model.volatility_at(x) ** 2])

    # A faster clock multiplies the drift and the squared volatility alike.
    values = curves(z)
    sizes = jnp.abs(values).max(axis=1, keepdims=True) + 1e-100
    slopes = (jax.jacfwd(curves)(z) / sizes[..., None]).reshape(-1, len(z))
    normal = slopes.T @ slopes + 0.01 * jnp.eye(len(z))
    faster = solve_positive(normal, slopes.T @ (values / sizes).ravel())
    return z + speed * faster + is_sd * jnp.log(target / share) / 2
