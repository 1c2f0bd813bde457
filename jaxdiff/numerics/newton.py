"""A damped Newton method, as an optax optimiser."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float

from .linear import solve_positive
from .tracing import select

_LONGEST = 2.0  # about the longest step along any one coordinate


def newton_step(
    grad: Float[Array, " p"], curvature: Float[Array, "p p"], damping: ArrayLike = 0.0
) -> Float[Array, " p"]:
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


class _Accepted(NamedTuple):
    z: Float[Array, " p"]
    value: Float[Array, ""]
    grad: Float[Array, " p"]
    curvature: Float[Array, "p p"]


def newton() -> optax.GradientTransformationExtraArgs:
    """Levenberg–Marquardt: a step that raised the loss is taken back and retried, shorter."""

    def init(z: Any) -> Any:
        return _Accepted(z, jnp.array(jnp.inf), jnp.zeros_like(z), jnp.eye(len(z))), jnp.zeros(())

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        base, damping = state
        trial = _Accepted(params, extra["value"], updates, extra["curvature"])
        accept = trial.value < base.value
        base = select(accept, trial, base)
        damping = jnp.where(accept, damping / 5, jnp.maximum(8 * damping, 0.05))
        return base.z + newton_step(base.grad, base.curvature, damping) - params, (base, damping)

    return optax.GradientTransformationExtraArgs(init, update)
