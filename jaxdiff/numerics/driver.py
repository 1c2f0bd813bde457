"""One optimisation loop for every estimator, with a status instead of an exception."""

import abc
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from .linear import inverse
from .newton import newton, newton_step
from .tracing import frozen

Vector = Float[Array, " p"]
Matrix = Float[Array, "p p"]

_TOLERANCE = 1e-4  # the squared distance to the minimum, in standard errors, before a last step
_NEWTON_STEPS = 80
_OTHER_STEPS = 20_000


class Loss(eqx.Module):
    """A mean loss, scaled so that `count * loss` is like a negative log-likelihood."""

    count: eqx.AbstractVar[Array]

    @abc.abstractmethod
    def loss(self, z: Vector) -> Float[Array, ""]: ...

    @abc.abstractmethod
    def local(self, z: Vector) -> tuple[Float[Array, ""], Vector, Matrix]:
        """The loss, its gradient, and its Hessian or a cheaper stand-in."""


class Minimum(NamedTuple):
    """Where the loop stopped. `value` is not finite if the start was infeasible."""

    z: Vector
    value: Float[Array, ""]
    converged: Bool[Array, ""]
    steps: Int[Array, ""]

    @classmethod
    def unknown(cls, start: Vector) -> Self:
        return cls(start, jnp.array(jnp.inf), jnp.array(False), jnp.array(0))


def least_squares(residuals: Any, z: Vector) -> tuple[Float[Array, ""], Vector, Matrix]:
    """Half the sum of squared residuals, its gradient and its Gauss–Newton matrix."""
    jacobian, r = jax.jacfwd(lambda z: (residuals(z),) * 2, has_aux=True)(z)
    return r @ r / 2, r @ jacobian, jacobian.T @ jacobian


def minimise(
    loss: Loss, start: Vector, optimizer: optax.GradientTransformation | None = None
) -> Minimum:
    """Minimise by damped Newton steps, or by any optax optimiser.

    The minimiser is differentiable in the arrays of `loss`, by the implicit function theorem.
    """
    return differentiable(loss, _descend(frozen(loss), frozen(start), optimizer))


def _descend(loss: Loss, start: Vector, optimizer: Any) -> Minimum:
    limit = _NEWTON_STEPS if optimizer is None else _OTHER_STEPS
    rule = newton() if optimizer is None else optax.with_extra_args_support(optimizer)

    def step(carry: tuple[Vector, Any, Minimum]) -> tuple[Vector, Any, Minimum]:
        z, state, best = carry
        value, grad, curvature = loss.local(z)
        value = jnp.where(jnp.isfinite(value + grad.sum() + curvature.sum()), value, jnp.inf)
        extra = {"curvature": curvature} if optimizer is None else {"value_fn": loss.loss}
        updates, state = rule.update(grad, state, z, value=value, grad=grad, **extra)
        last = newton_step(grad, curvature)
        improved = loss.count * (value - best.value) < _TOLERANCE
        converged = improved & (-loss.count * (grad @ last) < _TOLERANCE)
        best = Minimum(
            jnp.where(converged, z + last, jnp.where(improved, z, best.z)),
            jnp.where(improved, value, best.value),
            converged,
            best.steps + 1,
        )
        return z + updates, state, best

    def unfinished(carry: tuple[Vector, Any, Minimum]) -> Array:
        z, _, best = carry
        feasible = jnp.isfinite(best.value) | (best.steps == 0)
        return feasible & jnp.isfinite(z).all() & ~best.converged & (best.steps < limit)

    first = start, rule.init(start), Minimum.unknown(start)
    return jax.lax.while_loop(unfinished, step, first)[2]


@eqx.filter_custom_jvp
def differentiable(loss: Loss, minimum: Minimum) -> Minimum:
    """A minimum that was found without derivatives, made differentiable in `loss`."""
    return minimum


@differentiable.def_jvp
def _implicit_derivative(primals: Any, tangents: Any) -> tuple[Minimum, Any]:
    loss, minimum = primals
    _, (change, push) = eqx.filter_jvp(
        lambda loss: jax.value_and_grad(loss.loss)(minimum.z), (loss,), (tangents[0],)
    )
    shift = -inverse(jax.hessian(loss.loss)(minimum.z)) @ push
    no_tangent: Any = None
    return minimum, Minimum(shift, change, no_tangent, no_tangent)
