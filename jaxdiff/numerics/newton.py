"""A damped Newton method, as an optax optimiser.

It takes a cheap stand-in for the Hessian: the outer product of scores, or Gauss and Newton's
matrix. Those are the Hessian only for a true model and a long series, so each is corrected by BFGS
updates for the last few steps.

A coordinate may be the logarithm of a distance to the end of a range. With a `power` of one or two,
steps are taken in that power of the distance, in which the loss is smooth up to the end itself.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from .linear import solve_positive
from .tracing import select

Vector = Float[Array, " p"]
Matrix = Float[Array, "p p"]

# The nearest that a step goes to the end of a range, in standard errors. Nearer, the estimate
# could not be told from the end, and the curvature would be lost to rounding.
NEAREST = 1e-3
SLACK = 1e-3  # a fall of the log-likelihood that a change of quadrature nodes may cause
_ROUGHNESS = 0.1  # and the most that it causes in any filter worth searching on
_LONGEST = 2.0  # about the longest step along any one coordinate
_MEMORY = 4


class Point(NamedTuple):
    """A loss like a negative log-likelihood, with its gradient and a stand-in for its Hessian."""

    z: Vector
    value: Float[Array, ""]
    grad: Vector
    curvature: Matrix


class NewtonState(NamedTuple):
    """`decrement` is the squared distance from `base` to the minimum, in standard errors.

    `idle` counts the steps since the loss was last at its `lowest`.
    """

    base: Point
    moves: Float[Array, "memory p"]
    changes: Float[Array, "memory p"]
    damping: Float[Array, ""]
    decrement: Float[Array, ""]
    lowest: Float[Array, ""]
    idle: Float[Array, ""]


def newton(powers: Vector, free: Bool[Array, " p"]) -> optax.GradientTransformationExtraArgs:
    """Levenberg–Marquardt: a step that raised the loss is taken back and retried, shorter."""

    def init(z: Any) -> Any:
        blank, unknown = jnp.zeros((_MEMORY, len(z))), jnp.array(jnp.inf)
        base, zero = Point(z, unknown, blank[0], jnp.eye(len(z))), jnp.zeros(())
        return NewtonState(base, blank, blank, zero, unknown, unknown, zero)

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        old, new = state.base, Point(params, extra["value"], updates, extra["curvature"])
        before, after = jnp.exp(powers * jnp.stack([old.z, new.z]))
        move = jnp.where(powers > 0, (after - before) / jnp.maximum(powers, 1), new.z - old.z)
        change = new.grad / after - old.grad / before
        # Over a short step the gradients tell a fall better than the values (Hager and Zhang 2005).
        slopes = jnp.stack([old.grad / before, new.grad / after]) @ move
        falls = (slopes.sum() < 0) & (jnp.abs(slopes) < 1).all()
        accept = new.value < old.value + jnp.where(falls, _ROUGHNESS, SLACK)
        # A long step says little of the curvature at its end, and less if it overshot.
        relative = move / jnp.maximum(after, (powers == 2) / 2)
        lengths = jnp.where(accept, relative, 2 * (new.z - old.z))
        usable = (jnp.abs(lengths).max() < 1) & jnp.isfinite(new.value + old.value)
        moves = jnp.vstack([state.moves[1:], jnp.where(usable, move, 0.0)])
        changes = jnp.vstack([state.changes[1:], jnp.where(usable & free, change, 0.0)])

        base, scale = select(accept, (new, after), (old, before))
        damping = jnp.where(accept, state.damping / 5, jnp.maximum(8 * state.damping, 0.05))
        curvature = _corrected(base.curvature, moves / scale, changes * scale)
        at, dampings = base._replace(curvature=curvature), jnp.array([0.0, damping])
        full, step = jax.vmap(lambda d: bounded_step(at, powers, free, d))(dampings)
        lowest = jnp.minimum(new.value, state.lowest)
        idle = (state.idle + 1) * (new.value >= state.lowest)
        state = NewtonState(base, moves, changes, damping, jnp.abs(base.grad @ full), lowest, idle)
        return base.z + in_coordinates(step, powers) - params, state

    return optax.GradientTransformationExtraArgs(init, update)


def in_coordinates(step: Vector, powers: Vector) -> Vector:
    """A step in the powers of the distances, as one in `z`."""
    return jnp.where(powers > 0, jnp.log1p(powers * step) / jnp.maximum(powers, 1), step)


def bounded_step(at: Point, powers: Vector, free: Array, damping: ArrayLike = 0.0) -> Vector:
    """A distance that would turn negative stops short, and the other coordinates adapt to that."""
    order = jnp.maximum(powers, 1)
    shrunk = jnp.exp(-(powers**2) / (1 + 40 * damping))  # the most that one step may shrink it
    nearest = NEAREST * order * jax.lax.rsqrt(jnp.abs(jnp.diag(at.curvature)) + 1e-100)
    bound = jnp.where(free, (jnp.clip(nearest, shrunk, 1.0) - 1) / order, 0.0)

    def holding(held: Array, _: None) -> tuple[Array, Array]:
        pull = jnp.where(held, 0.0, at.grad + at.curvature @ (bound * held))
        curvature = jnp.where(held[:, None] | held, jnp.eye(len(held)), at.curvature)
        step = jnp.where(held, bound, _damped_step(pull, curvature, damping))
        return held | ((powers > 0) & (step < bound)), step

    step = jax.lax.scan(holding, ~free, length=2)[1][-1]
    return jnp.where(powers > 0, jnp.maximum(step, bound), step)


def _damped_step(grad: Vector, curvature: Matrix, damping: ArrayLike) -> Vector:
    """A Newton step that stays short where the loss is flat, and descends where it is concave.

    The gradient's size joins the diagonal. That leaves convergence quadratic, and lets one
    coordinate slide towards the edge of its range without holding back the others.
    """
    size = jnp.abs(jnp.diag(curvature))

    def step(caution: Array) -> Array:
        guard = jnp.abs(grad) / _LONGEST * (caution + damping) + (damping + 1e-13) * size + 1e-100
        return -solve_positive(curvature + jnp.diag(guard), grad, force=True)

    bold, cautious = jax.vmap(step)(jnp.array([0.05, 1.0]))
    return jnp.where(jnp.abs(bold).max() < _LONGEST / 2, bold, cautious)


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
