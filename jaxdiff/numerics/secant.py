"""Newton's method on a cheap stand-in for the Hessian, corrected by the gradients it has seen."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .driver import Loss, Matrix, Minimum, Vector
from .newton import newton_step

_MEMORY = 4
_MOST_STEPS = 100
_STALLED = 1e4  # a damping at which the loss and its gradient no longer agree
# Squared distances to the minimum, in standard errors: to aim for, and to accept after a stall.
_TOLERANCE, _NEAR_ENOUGH = 1e-4, 3e-3
_SLACK = 1e-8  # a rise of the loss that its quadrature may cause
_STEEPEST = 4.0  # how far the logarithm of a square may fall in one step


class _Point(NamedTuple):
    z: Vector
    value: Float[Array, ""]
    grad: Vector
    curvature: Matrix


class _State(NamedTuple):
    base: _Point
    moves: Float[Array, "memory p"]
    changes: Float[Array, "memory p"]
    damping: Float[Array, ""]
    trial: Vector
    distance: Float[Array, ""]
    steps: Int[Array, ""]


def secant_descent(loss: Loss, start: Vector, squared: Bool[np.ndarray, " p"]) -> Minimum:
    """Damped Newton steps, with BFGS updates for the last few applied to each new curvature.

    The outer product of scores is the Hessian only for a true model and a long series. Alone it
    converges slowly on real data; corrected, it converges fast on any.

    Args:
        loss: The loss, frozen: see `differentiable`.
        start: Where to start. If it is not finite, the loss is never evaluated.
        squared: Which coordinates are logarithms of a level whose square the loss is nearly
            quadratic in. Steps are taken in that square, so they reach zero in a few.
    """
    # The wide errors of a short series call for a smaller share of them.
    tolerance = jnp.minimum(5e-8 * loss.count, _TOLERANCE)

    def slopes(z: Vector) -> Vector:
        return jnp.where(squared, 2 * jnp.exp(2 * z * squared), 1.0)

    def advance(state: _State) -> _State:
        value, grad, curvature = loss.local(state.trial)
        value = jnp.where(jnp.isfinite(value + grad.sum() + curvature.sum()), value, jnp.inf)
        old, new = state.base, _Point(state.trial, value, grad, curvature)
        move = jnp.where(squared, (slopes(new.z) - slopes(old.z)) / 2, new.z - old.z)
        change = new.grad / slopes(new.z) - old.grad / slopes(old.z)
        # A long step says little of the curvature at its end, and less if it overshot.
        accept = new.value < old.value + _SLACK
        lengths = jnp.where(accept, move / jnp.maximum(slopes(new.z), 1.0), 2 * (new.z - old.z))
        usable = (jnp.abs(lengths).max() < 1) & jnp.isfinite(new.value + old.value)
        moves = jnp.vstack([state.moves[1:], jnp.where(usable, move, 0.0)])
        changes = jnp.vstack([state.changes[1:], jnp.where(usable, change, 0.0)])

        base = jax.tree.map(lambda new, old: jnp.where(accept, new, old), new, old)
        damping = jnp.where(accept, state.damping / 5, jnp.maximum(8 * state.damping, 0.05))
        scale = slopes(base.z)
        curvature = _corrected(base.curvature, moves / scale, changes * scale)
        full, step = jax.vmap(lambda d: _bounded_step(base.grad, curvature, d, squared))(
            jnp.array([0.0, damping])
        )
        step = jnp.where(squared, jnp.log1p(2 * step * squared) / 2, step)
        distance = loss.count * jnp.abs(base.grad @ full)
        return _State(base, moves, changes, damping, base.z + step, distance, state.steps + 1)

    def unfinished(state: _State) -> Array:
        feasible = jnp.isfinite(state.trial).all() & (
            jnp.isfinite(state.base.value) | (state.steps == 0)
        )
        patient = (state.steps < _MOST_STEPS) & (state.damping < _STALLED)
        return feasible & patient & (state.distance > tolerance)

    blank, far = jnp.zeros((_MEMORY, len(start))), jnp.array(jnp.inf)
    nowhere = _Point(start, far, jnp.zeros_like(start), jnp.eye(len(start)))
    first = _State(nowhere, blank, blank, jnp.zeros(()), start, far, jnp.array(0))
    end = jax.lax.while_loop(unfinished, advance, first)
    converged = jnp.isfinite(end.base.value) & (end.distance < _NEAR_ENOUGH)
    z = jnp.where(end.distance <= tolerance, end.trial, end.base.z)
    return Minimum(z, end.base.value, converged, end.steps)


def _corrected(curvature: Matrix, moves: Array, changes: Array) -> Matrix:
    def bfgs(matrix: Matrix, pair: tuple[Array, Array]) -> tuple[Matrix, None]:
        move, change = pair
        expected = (matrix * move).sum(1)
        predicted, found = (move * expected).sum(), (move * change).sum()
        # Powell's damping keeps the matrix positive definite where the loss is concave.
        share = jnp.where(found < 0.05 * predicted, 0.95 * predicted / (predicted - found), 1.0)
        change = share * change + (1 - share) * expected
        updated = matrix + jnp.outer(change, change) / jnp.maximum(found, 0.05 * predicted)
        updated -= jnp.outer(expected, expected) / predicted
        return jnp.where(predicted > 0, updated, matrix), None

    return jax.lax.scan(bfgs, curvature, (moves, changes))[0]


def _bounded_step(grad: Vector, curvature: Matrix, damping: Array, squared: Any) -> Vector:
    step = newton_step(grad, curvature, damping)
    if not squared.any():
        return step
    # A square that would turn negative stops short, and the other coordinates adapt to that.
    bound = jnp.expm1(-_STEEPEST / (1 + 40 * damping)) / 2
    stopped = squared & (step < bound)
    crossed = stopped[:, None] | stopped
    pull = jnp.where(stopped, 0.0, grad + curvature @ (bound * stopped))
    step = newton_step(pull, jnp.where(crossed, jnp.eye(len(grad)), curvature), damping)
    return jnp.where(stopped, bound, step)
