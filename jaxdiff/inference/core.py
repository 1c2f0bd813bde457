"""The pure function behind `fit`, `fit_each` and `monte_carlo`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

from ..estimating import Criterion, Method, Problem
from ..numerics.compiling import compiled, compiled_for_each
from ..numerics.driver import Minimum
from ..numerics.sandwich import sandwich
from ..parameters import NOISE_SD, ParameterSpace
from ..series import Series
from ..status import Status
from .result import Fit
from .screening import first_fault, model_faults, series_faults


class Plan(NamedTuple):
    """All that a fit needs besides the data."""

    space: ParameterSpace
    method: Method
    optimizer: optax.GradientTransformation | None
    cov: str


def pose(
    space: ParameterSpace, series: Series, outlier_share: float
) -> tuple[Problem, Int[Array, ""]]:
    """Screen the input and find the start. The problem comes back without its series."""
    problem = Problem.of(space, series)
    fault = first_fault(series_faults(space, series) | model_faults(problem, outlier_share))
    # With no start, a faulty member leaves the optimiser's loop at once.
    origin = jnp.where(fault == Status.CONVERGED, problem.space.origin, jnp.nan)
    nothing: Any = None
    return Problem(
        dataclasses.replace(problem.space, origin=origin), nothing, problem.sketch
    ), fault


def solve(problem: Problem, fault: Array, method: Method, optimizer: Any, cov: str) -> Fit:
    criterion, minimum = method.solve(problem, optimizer)
    return conclude(problem.space, criterion, minimum, fault, cov)


def conclude(
    space: ParameterSpace, criterion: Criterion, minimum: Minimum, fault: Array, cov: str
) -> Fit:
    """The estimates, their covariance and the status, at the end of an optimisation."""
    found = criterion.assess(minimum.z, cov)
    is_sd = np.array(space.names) == NOISE_SD
    at_edge = ~jnp.isnan(found.edge_se)
    pinned = is_sd & at_edge
    crossed = pinned[:, None] | pinned
    estimate, slopes = space.values(minimum.z), space.slopes(minimum.z)
    # Against an end of its range, a parameter can be well determined though its z is not.
    squeeze = jnp.where(is_sd, 1.0, jnp.minimum(slopes / space.slopes(0 * minimum.z), 1.0))
    z_cov, undetermined = sandwich(
        jnp.where(crossed, jnp.eye(len(is_sd)), found.hessian),
        jnp.where(crossed, 0.0, found.gradient_cov),
        squeeze,
    )
    # The noise variance is within two standard errors of zero.
    weak = is_sd & (2 * 1.96 * jnp.sqrt(jnp.diag(z_cov)) > 1)
    feasible = jnp.isfinite(minimum.value)
    code = first_fault(
        {
            Status.BAD_START: ~feasible,
            Status.NOT_IDENTIFIED: undetermined.any(),
            Status.MAX_STEPS: ~minimum.converged | ~jnp.isfinite(z_cov).all(),
            Status.NOISE_AT_ZERO: at_edge,
            Status.WEAK_NOISE: weak.any(),
        }
    )
    code = jnp.where(found.status == Status.CONVERGED, code, found.status)
    code = jnp.where(fault == Status.CONVERGED, code, fault)
    return Fit(
        names=space.names,
        estimate=jnp.where(feasible, jnp.where(pinned, 0.0, estimate), jnp.nan),
        cov=jnp.where(feasible & ~crossed, z_cov * jnp.outer(slopes, slopes), jnp.nan),
        code=code,
        method=found.method,
        loglik=found.loglik,
        count=criterion.count,
        steps=minimum.steps,
        edge_se=jnp.asarray(found.edge_se),
        undetermined=undetermined & feasible,
        space=space,
    )


# Two programs, so that the start is compiled once for all methods and resolutions.
pose_one = compiled(pose)
solve_one: Callable = compiled(solve)
pose_each = compiled_for_each(pose, False, True, False)
solve_each = compiled_for_each(solve, True, True, False, False, False)
