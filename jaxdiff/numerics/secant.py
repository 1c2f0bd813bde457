"""Newton's method on a cheap stand-in for the Hessian, corrected by the gradients it has seen."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .driver import Loss, Matrix, Minimum, Vector
from .newton import newton_step
from .tracing import select

_MEMORY = 4
_MOST_STEPS = 100
_STALLED = 1e4  # a damping at which the loss and its gradient no longer agree
# Squared distances to the minimum, in standard errors: to aim for, and to accept after a stall.
_TOLERANCE, _NEAR_ENOUGH = 1e-4, 3e-3
_SLACK = 1e-8  # a rise of the loss that its quadrature may cause
_STEEPEST = np.array([0.0, 1.0, 4.0])  # by power: how far its logarithm may fall in one step

Powers = Int[np.ndarray, " p"]


class _Point(NamedTuple):
    z: Vector
    value: Float[Array, ""]
    grad: Vector
    curvature: Matrix


class Descent(NamedTuple):
    """Damped Newton steps, with BFGS updates for the last few applied to each new curvature.

    The outer product of scores is the Hessian only for a true model and a long series. Alone it
    converges slowly on real data; corrected, it converges fast on any.

    While `unfinished`, evaluate the loss at `trial` and pass that to `advanced`.
    """

    base: _Point
    moves: Float[Array, "memory p"]
    changes: Float[Array, "memory p"]
    damping: Float[Array, ""]
    trial: Vector
    minimum: Minimum
    unfinished: Bool[Array, ""]

    @classmethod
    def at(cls, start: Vector) -> Self:
        """From a start that is not finite, the descent is finished at once."""
        blank, unknown = jnp.zeros((_MEMORY, len(start))), Minimum.unknown(start)
        nowhere = _Point(start, unknown.value, jnp.zeros_like(start), jnp.eye(len(start)))
        return cls(nowhere, blank, blank, jnp.zeros(()), start, unknown, jnp.isfinite(start).all())

    def advanced(
        self, local: tuple[Array, Vector, Matrix], count: Array, powers: Powers
    ) -> "Descent":
        """Take in `Loss.local` at the trial.

        Args:
            powers: Where a coordinate is the logarithm of a level, the power of that level in
                which to step, because the loss is more nearly quadratic in it. Else zero.
        """
        value, grad, curvature = local
        value = jnp.where(jnp.isfinite(value + grad.sum() + curvature.sum()), value, jnp.inf)
        old, new = self.base, _Point(self.trial, value, grad, curvature)
        before, after = jnp.exp(powers * jnp.stack([old.z, new.z]))
        move = jnp.where(powers > 0, (after - before) / np.maximum(powers, 1), new.z - old.z)
        change = new.grad / after - old.grad / before
        # A long step says little of the curvature at its end, and less if it overshot.
        accept = new.value < old.value + _SLACK
        unit = jnp.maximum(after, (powers == 2) / 2)
        lengths = jnp.where(accept, move / unit, 2 * (new.z - old.z))
        usable = (jnp.abs(lengths).max() < 1) & jnp.isfinite(new.value + old.value)
        moves = jnp.vstack([self.moves[1:], jnp.where(usable, move, 0.0)])
        changes = jnp.vstack([self.changes[1:], jnp.where(usable, change, 0.0)])

        base, scale = select(accept, (new, after), (old, before))
        damping = jnp.where(accept, self.damping / 5, jnp.maximum(8 * self.damping, 0.05))
        curvature = _corrected(base.curvature, moves / scale, changes * scale)
        full, step = jax.vmap(lambda d: _bounded_step(base.grad, curvature, d, powers))(
            jnp.array([0.0, damping])
        )
        step = jnp.where(powers > 0, jnp.log1p(powers * step) / np.maximum(powers, 1), step)
        trial, steps = base.z + step, self.minimum.steps + 1

        distance, feasible = count * jnp.abs(base.grad @ full), jnp.isfinite(base.value)
        # The wide errors of a short series call for a smaller share of them.
        arrived = distance <= jnp.minimum(5e-8 * count, _TOLERANCE)
        converged = feasible & (distance < _NEAR_ENOUGH)
        minimum = Minimum(jnp.where(arrived, trial, base.z), base.value, converged, steps)
        patient = (steps < _MOST_STEPS) & (damping < _STALLED)
        unfinished = feasible & jnp.isfinite(trial).all() & patient & ~arrived
        return Descent(base, moves, changes, damping, trial, minimum, unfinished)


def secant_descent(loss: Loss, start: Vector, powers: Powers) -> Minimum:
    """Run a `Descent` to its end, on a frozen loss: see `differentiable`."""

    def advance(descent: Descent) -> Descent:
        return descent.advanced(loss.local(descent.trial), loss.count, powers)

    end = jax.lax.while_loop(lambda descent: descent.unfinished, advance, Descent.at(start))
    return end.minimum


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


def _bounded_step(grad: Vector, curvature: Matrix, damping: Array, powers: Powers) -> Vector:
    step = newton_step(grad, curvature, damping)
    if not powers.any():
        return step
    # A level that would turn negative stops short, and the other coordinates adapt to that.
    bound = jnp.expm1(-_STEEPEST[powers] / (1 + 40 * damping)) / np.maximum(powers, 1)
    stopped = (powers > 0) & (step < bound)
    crossed = stopped[:, None] | stopped
    pull = jnp.where(stopped, 0.0, grad + curvature @ (bound * stopped))
    step = newton_step(pull, jnp.where(crossed, jnp.eye(len(grad)), curvature), damping)
    return jnp.where(stopped, bound, step)
