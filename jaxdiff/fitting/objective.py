"""The loss of a fit, for users' own optimisation loops."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..estimation.method import Criterion, Method
from ..estimation.parameters import ParameterSpace
from ..estimation.plan import ESTIMATED_GAUSSIAN, make_plan
from ..estimation.screening import raise_on_fault, screen
from ..estimation.search import descend
from ..estimation.solution import Solution
from ..models import Diffusion
from ..numerics.batching import broadcast, take
from ..numerics.compiling import compiled
from ..numerics.newton import Vector
from ..numerics.optimise import ONE, decrements
from ..numerics.tracing import array_module, is_traced
from ..observations import Noise
from ..series import Labels, Series, read_series
from .result import Fit

_NEAR_ENOUGH = 0.3  # standard errors from the minimum, for a user's loop to count as converged


# Hashed by identity, unlike an equinox module, so that `jax.jit(loss)` works.
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Objective:
    """A mean loss over an unconstrained, well-scaled flat vector `z`. Call it as `loss(z)`."""

    criterion: Criterion
    series: Series
    method: Method
    cov: str = dataclasses.field(metadata={"static": True})
    labels: Labels = dataclasses.field(metadata={"static": True})

    def __call__(self, z: Vector) -> Float[Array, ""]:
        z = array_module(z).asarray(z, dtype=float)
        # In a trace it is one program, which a caller's loop then finds ready.
        return (_staged_loss if is_traced(z, self) else _loss)(self._current, z)

    @property
    def _current(self) -> Criterion:
        return self.criterion._replace(problem=self.criterion.problem.refreshed())

    @property
    def space(self) -> ParameterSpace:
        """The map between `z` and the parameters' own values."""
        return take(self.criterion.problem.space, 0)

    @property
    def names(self) -> tuple[str, ...]:
        """The parameter behind each coordinate of `z`."""
        return self.criterion.problem.space.names

    @property
    def start(self) -> Vector:
        """The starting point."""
        return jax.device_put(np.zeros(len(self.names)))

    def unpack(self, z: Vector) -> tuple[Diffusion, Noise | None]:
        """The model and the noise at `z`."""
        return self.space.unpack(array_module(z).asarray(z))

    @np.errstate(all="ignore")
    def result(self, z: Vector) -> Fit:
        """The `Fit` at `z`, with its covariance. Its status says whether `z` is the minimum."""
        criterion, z = self._current, array_module(z).asarray(z, dtype=float)[None]
        outcome = descend(criterion, z, ONE, free=False)[0]
        distance = decrements(outcome.assessment.information[:3], criterion.problem.powers)
        near, steps = distance < _NEAR_ENOUGH**2, 0 * outcome.minimum.steps
        outcome = outcome._replace(minimum=outcome.minimum._replace(converged=near, steps=steps))
        solution = Solution.of(criterion.problem, outcome, broadcast(self.method, 1), self.cov)
        return Fit.around(take(solution, 0), self.series, self.labels)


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
    screen(plan.space, arranged)
    criterion = plan.criterion(broadcast(arranged, 1))
    raise_on_fault(criterion.problem.fault[0])
    with np.errstate(all="ignore"):
        criterion = criterion.settled(criterion.problem.start, ONE)
        raise_on_fault(criterion.fault_at(criterion.problem.start, ONE)[0])
    return Objective(criterion, series, plan.method, plan.cov, labels)


@np.errstate(all="ignore")
def _loss(criterion: Criterion, z: Vector) -> Float[Array, ""]:
    total = criterion.following(z[None], ONE).value(z[None], ONE)
    return (total / criterion.problem.series.count)[0]


@compiled
def _staged_loss(criterion: Criterion, z: Vector) -> Float[Array, ""]:
    # In a caller's `jit` the data are constants, which XLA would spend seconds on folding.
    arrays, rest = eqx.partition(criterion, eqx.is_array)
    return _loss(eqx.combine(jax.lax.optimization_barrier(arrays), rest), z)
