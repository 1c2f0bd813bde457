"""The pure function behind `fit`, `fit_each` and `monte_carlo`."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

from ..estimating import Criterion, Method, Problem
from ..numerics.batching import take
from ..numerics.compiling import compiled
from ..numerics.driver import Minimum
from ..numerics.sandwich import sandwich
from ..numerics.tracing import is_traced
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
    z_cov, undetermined = sandwich(
        jnp.where(crossed, jnp.eye(len(is_sd)), found.hessian),
        jnp.where(crossed, 0.0, found.gradient_cov),
    )
    estimate, slopes = jax.jvp(space.values, (minimum.z,), (jnp.ones_like(minimum.z),))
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
pose_one, solve_one = compiled(pose), compiled(solve)
pose_each = compiled(eqx.filter_vmap(pose, in_axes=(None, 0, None)))
solve_each = compiled(eqx.filter_vmap(solve, in_axes=(eqx.if_array(0), 0, None, None, None)))


def estimate_one(plan: Plan, series: Series) -> Fit:
    """Fit one series, at finer resolutions if need be. An eager result is on the host."""
    series = jax.device_put(series)
    problem, fault = pose_one(plan.space, series, plan.method.outlier_share)
    problem = dataclasses.replace(problem, series=series)
    method: Method | None = plan.method if is_traced(problem) else plan.method.routed(problem)
    while method is not None:
        fit = solve_one(problem, fault, method, plan.optimizer, plan.cov)
        if is_traced(fit.code):
            return _with_fallback(fit, plan._replace(method=method), solve_one, problem, fault)
        method = method.refined(fit.method) if fit.code == Status.UNRESOLVED else None
    return fit if is_traced(fit) else on_host(fit)


def estimate_each(plan: Plan, series: Series) -> Fit:
    """Fit one chunk of a batch. Eagerly, members that were not resolved are retried."""
    series = jax.device_put(series)
    problem, fault = pose_each(plan.space, series, plan.method.outlier_share)
    problem = dataclasses.replace(problem, series=series)
    fits = solve_each(problem, fault, plan.method, plan.optimizer, plan.cov)
    if is_traced(fits):
        return _with_fallback(fits, plan, solve_each, problem, fault)
    fits = on_host(fits)
    _retry(fits, np.arange(len(fault)), plan, (problem, fault))
    return fits


def _with_fallback(fit: Fit, plan: Plan, solver: Any, problem: Problem, fault: Array) -> Fit:
    """Under tracing, the first retry as a branch of the program."""
    if (finer := plan.method.fallback()) is None:
        return fit
    unresolved = fit.code == Status.UNRESOLVED
    arrays, rest = eqx.partition(fit, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)

    def retried() -> list[Array]:
        again = eqx.filter(solver(problem, fault, finer, plan.optimizer, plan.cov), eqx.is_array)
        pairs = zip(jax.tree.leaves(again), leaves, strict=True)
        return [jnp.where(unresolved.T, new.T, old.T).T for new, old in pairs]

    leaves = jax.lax.cond(unresolved.any(), retried, lambda: leaves)
    return eqx.combine(jax.tree.unflatten(structure, leaves), rest)


def _retry(fits: Fit, members: Int[np.ndarray, " members"], plan: Plan, inputs: Any) -> None:
    """Overwrite those of the members that `plan` left unresolved."""
    groups: dict[Any, tuple[Method, list[int]]] = {}
    for member in members[fits.code[members] == Status.UNRESOLVED]:
        if (method := plan.method.refined(take(fits.method, member))) is not None:
            groups.setdefault(jax.tree.structure(method), (method, []))[1].append(member)
    size = max(len(fits.code) // 16, 1)
    for method, group in groups.values():
        inputs = on_host(inputs)
        for rows in np.pad(group, (0, -len(group) % size), mode="edge").reshape(-1, size):
            retried = solve_each(*take(inputs, rows), method, plan.optimizer, plan.cov)
            for old, new in zip(jax.tree.leaves(fits), jax.tree.leaves(retried), strict=True):
                if eqx.is_array(old):
                    old[rows] = new
        _retry(fits, np.array(group), plan._replace(method=method), inputs)


def on_host(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.array(leaf) if eqx.is_array(leaf) else leaf, tree)
