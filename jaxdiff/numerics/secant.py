"""Newton's method on a cheap stand-in for the Hessian, corrected by the gradients it has seen."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from .driver import Matrix, Vector
from .newton import newton_step

_MEMORY = 4
_MOST_STEPS = 100
_STALLED = 1e4  # a damping at which the loss and its gradient no longer agree
_SLACK = 1e-8  # a rise of the loss that its quadrature may cause
_STEEPEST = 0.495  # half the share of itself that a square may lose in one step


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
    steps: Int[Array, ""]


@functools.cache
def secant_newton(squared: tuple[bool, ...]) -> optax.GradientTransformationExtraArgs:
    """Damped Newton steps, with BFGS updates for the last few applied to each new curvature.

    The outer product of scores is the Hessian only for a true model and a long series. Alone it
    converges slowly on real data; corrected, it converges fast on any.

    Args:
        squared: Which coordinates are logarithms of a level whose square the loss is nearly
            quadratic in. Steps are taken in that square, so they reach zero in a few.
    """
    is_squared = np.array(squared)

    def slopes(z: Vector) -> Vector:
        return jnp.where(is_squared, 2 * jnp.exp(2 * z * is_squared), 1.0)

    def init(z: Any) -> Any:
        blank = jnp.zeros((_MEMORY, len(z)))
        base = _Point(z, jnp.array(jnp.inf), jnp.zeros_like(z), jnp.eye(len(z)))
        return _State(base, blank, blank, jnp.zeros(()), jnp.array(0))

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        old, trial = state.base, _Point(params, extra["value"], updates, extra["curvature"])
        move = jnp.where(is_squared, (slopes(trial.z) - slopes(old.z)) / 2, trial.z - old.z)
        change = trial.grad / slopes(trial.z) - old.grad / slopes(old.z)
        # A long step says little of the curvature at its end.
        short = jnp.abs(move / jnp.maximum(slopes(trial.z), 1.0)).max() < 1
        usable = short & jnp.isfinite(trial.value + old.value)
        moves = jnp.vstack([state.moves[1:], jnp.where(usable, move, 0.0)])
        changes = jnp.vstack([state.changes[1:], jnp.where(usable, change, 0.0)])

        accept = trial.value < old.value + _SLACK
        base = jax.tree.map(lambda new, old: jnp.where(accept, new, old), trial, old)
        damping = jnp.where(accept, state.damping / 8, jnp.maximum(8 * state.damping, 0.05))
        scale = slopes(base.z)
        curvature = _corrected(base.curvature, moves / scale, changes * scale)
        step = _bounded_step(base.grad, curvature, damping, is_squared)
        # A step that is not finite ends the driver's loop.
        step = jnp.where(
            (state.steps < _MOST_STEPS) & (damping < _STALLED), base.z + step - params, jnp.nan
        )
        return step, _State(base, moves, changes, damping, state.steps + 1)

    return optax.GradientTransformationExtraArgs(init, update)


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


def _bounded_step(grad: Vector, curvature: Matrix, damping: Array, is_squared: Any) -> Vector:
    step = newton_step(grad, curvature, damping)
    if not is_squared.any():
        return step
    # A square that would turn negative stops short, and the other coordinates adapt to that.
    bound = -_STEEPEST / (1 + damping)
    stopped = is_squared & (step < bound)
    crossed = stopped[:, None] | stopped
    pull = jnp.where(stopped, 0.0, grad + curvature @ (bound * stopped))
    step = newton_step(pull, jnp.where(crossed, jnp.eye(len(grad)), curvature), damping)
    step = jnp.where(stopped, bound, step)
    return jnp.where(is_squared, jnp.log1p(2 * step * is_squared) / 2, step)
