"""The loss of a fit, for users' own optimisation loops."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ..estimating import NO_RUNG, Criterion, Method, Problem
from ..models import Diffusion
from ..noise import Noise
from ..numerics.compiling import compiled
from ..numerics.driver import Minimum, Vector
from ..numerics.newton import newton_step
from ..numerics.tracing import is_traced
from ..parameters import ParameterSpace
from ..series import Labels, Series, read_series
from .core import conclude, pose_one
from .planning import ESTIMATED_GAUSSIAN, make_plan, raise_on_fault
from .result import Fit
from .scheduling import on_host, posed, rung_to_retry
from .screening import first_fault, series_faults

_NEAR_ENOUGH = 0.3  # standard errors from the minimum, for a user's loop to count as converged


# Hashed by identity, unlike an equinox module, so that `jax.jit(loss)` works.
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Objective:
    """A mean loss over an unconstrained, well-scaled flat vector `z`. Call it as `loss(z)`."""

    criterion: Criterion
    space: ParameterSpace
    series: Series
    method: Method
    fault: Array
    cov: str = dataclasses.field(metadata={"static": True})
    labels: Labels = dataclasses.field(metadata={"static": True})

    def __call__(self, z: Vector) -> Float[Array, ""]:
        return _loss(self.criterion, jnp.asarray(z, dtype=float))

    @property
    def names(self) -> tuple[str, ...]:
        """The parameter behind each coordinate of `z`."""
        return self.space.names

    @property
    def start(self) -> Vector:
        """The starting point."""
        return jnp.zeros_like(self.space.origin)

    def unpack(self, z: Vector) -> tuple[Diffusion, Noise | None]:
        """The model and the noise at `z`."""
        return self.space.unpack(z)

    def result(self, z: Vector) -> Fit:
        """The `Fit` at `z`, with its covariance. Its status says whether `z` is the minimum."""
        fit = _result(self.space, self.criterion, jnp.asarray(z, dtype=float), self.fault, self.cov)
        fit = fit if is_traced(fit) else on_host(fit)
        return fit.with_input(self.series, self.labels, self.method, self.cov)


def objective(
    model: Diffusion | type[Diffusion],
    y: Any,
    *,
    dt: Any = None,
    times: Any = None,
    time_unit: str | None = None,
    y_sd: Any = None,
    noise: Noise | None = ESTIMATED_GAUSSIAN,
    method: Method | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
    cov: str | None = None,
) -> Objective:
    """The loss that `fit` minimises, for your own optax loop, `jax.grad` or `jax.hessian`.

    The arguments are those of `fit`. A contrast with an unknown noise level is refused, since
    its minimiser is biased.
    """
    series, labels = read_series(y, dt=dt, times=times, y_sd=y_sd, time_unit=time_unit)
    plan, arranged = make_plan(model, series, noise, method, fixed, None, cov)
    plan.method.check_has_loss(plan.space)
    if not is_traced(arranged):
        raise_on_fault(first_fault(series_faults(plan.space, arranged)))
    problem, fault = posed(pose_one, plan, arranged)
    raise_on_fault(fault)
    method = plan.method
    problem, rung = (problem, method.rung) if is_traced(plan, problem) else method.routed(problem)
    while rung != NO_RUNG:
        method = method.at_rung(int(rung))
        criterion = _criterion(method, problem)
        loss = Objective(criterion, problem.space, series, method, fault, plan.cov, labels)
        if is_traced(loss):
            break
        trial = loss.result(loss.start)
        raise_on_fault(trial.code)
        rung = rung_to_retry(method, trial)
    return loss


@compiled
def _criterion(method: Method, problem: Problem) -> Criterion:
    return method.criterion(problem, problem.start)


@compiled
def _loss(criterion: Criterion, z: Vector) -> Float[Array, ""]:
    # In a caller's `jit` the data are constants, which XLA would spend seconds on folding.
    arrays, rest = eqx.partition(criterion, eqx.is_array)
    return eqx.combine(jax.lax.optimization_barrier(arrays), rest).loss(z)


@compiled
def _result(space: ParameterSpace, criterion: Criterion, z: Vector, fault: Array, cov: str) -> Fit:
    value, grad, curvature = criterion.local(z)
    near = -criterion.count * (grad @ newton_step(grad, curvature)) < _NEAR_ENOUGH**2
    return conclude(space, criterion, Minimum(z, value, near, jnp.array(0)), fault, cov)
