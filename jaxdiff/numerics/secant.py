"""Newton's method on a cheap stand-in for the Hessian, corrected by the gradients it has seen."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from .driver import Matrix
from .newton import newton

_MEMORY = 4
_MOST_STEPS = 100


class _History(NamedTuple):
    points: Float[Array, "memory p"]
    gradients: Float[Array, "memory p"]
    steps: Int[Array, ""]


def _secant_newton() -> optax.GradientTransformationExtraArgs:
    """`newton`, with BFGS updates over the last few steps applied to each new curvature.

    The outer product of scores is the Hessian only for a true model and a long series. Alone it
    converges slowly on real data; corrected, it converges faster than linearly on any.
    """
    damped = newton()

    def init(z: Any) -> Any:
        empty = jnp.full((_MEMORY + 1, len(z)), jnp.nan)
        return _History(empty, empty, jnp.array(0)), damped.init(z)

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        history, inner = state
        history = _History(
            jnp.vstack([history.points[1:], params]),
            jnp.vstack([history.gradients[1:], updates]),
            history.steps + 1,
        )
        curvature = _corrected(extra["curvature"], history)
        step, inner = damped.update(
            updates, inner, params, value=extra["value"], curvature=curvature
        )
        # A step that is not finite ends the driver's loop.
        return jnp.where(history.steps < _MOST_STEPS, step, jnp.nan), (history, inner)

    return optax.GradientTransformationExtraArgs(init, update)


def _corrected(curvature: Matrix, history: _History) -> Matrix:
    def bfgs(matrix: Matrix, pair: tuple[Array, Array]) -> tuple[Matrix, None]:
        move, change = pair
        expected = (matrix * move).sum(1)
        predicted, found = (move * expected).sum(), (move * change).sum()
        # Powell's damping keeps the matrix positive definite where the loss is concave.
        share = jnp.where(found < 0.05 * predicted, 0.95 * predicted / (predicted - found), 1.0)
        change = share * change + (1 - share) * expected
        updated = matrix + jnp.outer(change, change) / (move * change).sum()
        updated -= jnp.outer(expected, expected) / predicted
        # A long step says little of the curvature at its end.
        useful = (predicted > 0) & jnp.isfinite(found) & (jnp.abs(move).max() < 1)
        return jnp.where(useful, updated, matrix), None

    pairs = jnp.diff(history.points, axis=0), jnp.diff(history.gradients, axis=0)
    return jax.lax.scan(bfgs, curvature, pairs)[0]


SECANT_NEWTON = _secant_newton()
