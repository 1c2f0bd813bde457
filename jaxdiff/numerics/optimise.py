"""One optax loop for every estimator, for a batch of problems, with a status and no exception."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from .batching import broadcast
from .compiling import compiled, for_each
from .newton import SLACK, Point, bounded_step, in_coordinates, newton
from .record import Record
from .tracing import array_module, iterate, on_host, select

Mask = Bool[Array, " members"]
Vectors = Float[Array, "members p"]
Local = tuple[Float[Array, " members"], Vectors, Float[Array, "members p p"]]

ONE: Any = np.ones(1, bool)  # the members of a single fit
WIDTH = 4  # vectors are padded to a multiple of this, so that like problems share their programs
# Squared distances to the minimum, in standard errors: to aim for, and to accept after a stall.
TOLERANCE, NEAR_ENOUGH = 1e-4, 3e-3
_STALLED = 8  # steps without a new low, after which the loss and its gradient cannot agree
_NEWTON_STEPS, _OTHER_STEPS = 100, 20_000


class Loss(Record):
    """For each member of a batch, a function on the scale of a negative log-likelihood."""

    @abc.abstractmethod
    def local(self, z: Vectors, active: Mask) -> Local:
        """The loss, its gradient, and its Hessian or a cheaper stand-in."""

    def value(self, z: Vectors, active: Mask) -> Float[Array, " members"]:
        return self.local(z, active)[0]

    def outgrown(self, z: Vectors) -> Mask | bool:
        """Whether the loss can no longer be trusted, so that a search should stop."""
        return False


class Minimum(NamedTuple):
    """Where the loop stopped. `value` is not finite if the start was infeasible."""

    z: Vectors
    value: Float[Array, " members"]
    converged: Mask
    steps: Int[Array, " members"]


class _Search(NamedTuple):
    best: Minimum
    trial: Vectors
    going: Mask
    state: Any


def padded(array: Any, axes: int = 1) -> Any:
    """With zeros at the end of each of the last `axes`, up to a multiple of `WIDTH`."""
    extra = -array.shape[-1] % WIDTH
    if not extra:
        return array
    zeros = np.zeros((*array.shape[:-1], extra), array.dtype)
    longer = array_module(array).concatenate([array, zeros], axis=-1)
    return longer if axes == 1 else padded(longer.mT).mT


def minimise(
    loss: Loss,
    start: Vectors,
    active: Mask,
    *,
    powers: Any = 0.0,
    free: Any = True,
    tolerance: Any = TOLERANCE,
    optimizer: optax.GradientTransformation | None = None,
    count: Any = 1.0,
) -> Minimum:
    """Minimise by damped Newton steps, or, for a batch of one, by any optax optimiser.

    Args:
        active: The members to work on.
        powers: See `newton`.
        free: The coordinates that may move.
        tolerance: The squared distance from the minimum, in standard errors, before a last step.
        count: The terms of the loss. An `optimizer` sees their mean, for which its rate is set.
    """
    xp = array_module(start, powers, free, tolerance, count)
    settings = (
        padded(xp.broadcast_to(powers * 1.0, start.shape)),
        padded(xp.broadcast_to(free, start.shape)),
        xp.broadcast_to(tolerance, start.shape[:1]),
        xp.broadcast_to(count * 1.0, start.shape[:1]),
    )
    # Thousands of small steps repay a program of their own; a few Newton steps do not.
    run = _run if optimizer is None else _run_own
    return on_host(run(loss, start, active, settings, optimizer))


def _run(loss: Loss, start: Vectors, active: Mask, settings: tuple, optimizer: Any) -> Minimum:
    size = start.shape[-1]
    # Only a line search reads the loss itself, and only then does the program depend on it.
    own = () if optimizer is None else (optimizer, loss, size)

    def step(search: _Search) -> _Search:
        value, grad, curvature = loss.local(search.trial[:, :size], search.going)
        local = value, padded(on_host(grad)), padded(on_host(curvature), 2)
        search = _advance(search, local, settings, *own)
        z, trial, going = on_host((search.best.z, search.trial, search.going))
        return search._replace(trial=trial, going=going & (loss.outgrown(z[:, :size]) == 0))

    first = on_host(_begin(padded(start), active, settings, *own[:1]))
    best = on_host(iterate(step, first, lambda search: search.going, loss).best)
    return best._replace(z=best.z[:, :size])


def decrements(local: Local, powers: Vectors, free: Any = True) -> Float[Array, " members"]:
    """Each member's squared distance to its minimum, in standard errors."""
    (value, grad, curvature), free = local, np.broadcast_to(free, powers.shape)
    local = value, padded(grad), padded(curvature, 2)
    return on_host(_decrements(local, padded(powers), padded(free)))


def _decrement(local: tuple, powers: Array, free: Array) -> Float[Array, ""]:
    value, grad, curvature = local
    return jnp.abs(grad @ bounded_step(Point(grad, value, grad, curvature), powers, free))


def _rule(settings: tuple, optimizer: Any = None) -> optax.GradientTransformationExtraArgs:
    return newton(*settings[:2]) if optimizer is None else optax.with_extra_args_support(optimizer)


def _first(z: Array, active: Array, settings: tuple, optimizer: Any = None) -> _Search:
    unknown = Minimum(z, jnp.array(jnp.inf, float), jnp.array(False), jnp.array(0, int))
    return _Search(unknown, z, active & jnp.isfinite(z).all(), _rule(settings, optimizer).init(z))


def _next(search: _Search, local: tuple, settings: tuple, *own: Any) -> _Search:
    best, z, going, state = search
    rule = _rule(settings, *own[:1])
    value, grad, curvature = local
    powers, free, tolerance, count = settings
    value = jnp.where(jnp.isfinite(value + grad.sum() + curvature.sum()), value, jnp.inf)
    improved, steps = value < best.value + SLACK, best.steps + 1
    if not own:
        updates, state = rule.update(grad, state, z, value=value, curvature=curvature)
        distance, patient = state.decrement, (steps < _NEWTON_STEPS) & (state.idle < _STALLED)
        last, improved = z + updates, state.base.value == value
    else:
        _, loss, size = own

        def value_fn(z: Array) -> Array:
            return broadcast(loss, 1).value(z[None, :size], ONE)[0] / count

        extra = {"value": value / count, "grad": grad / count, "value_fn": value_fn}
        updates, state = rule.update(grad / count, state, z, **extra)
        step = bounded_step(Point(z, value, grad, curvature), powers, free)
        distance = jnp.where(improved, jnp.abs(grad @ step), jnp.inf)
        last, patient = z + in_coordinates(step, powers), steps < _OTHER_STEPS
    arrived = distance <= tolerance
    place, value = select(improved, (z, value), best[:2])
    converged = jnp.isfinite(value) & (distance <= jnp.maximum(tolerance, NEAR_ENOUGH))
    # The last step is taken on trust. Along a flat ridge it can be long, and gains nothing.
    short = jnp.where(powers > 0, last - place, jnp.abs(last - place)).max() < 0.5
    best = Minimum(jnp.where(arrived & short, last, place), value, converged, steps)
    unfinished = jnp.isfinite(value + updates.sum()) & patient & ~arrived
    return select(going, _Search(best, z + updates, unfinished, state), search)


_begin, _advance, _decrements = for_each(_first), for_each(_next), for_each(_decrement)
_run_own = compiled(_run, stored=False)
