"""The pure function behind `fit`, `fit_each` and `monte_carlo`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

from ..estimating import NO_RUNG, Criterion, Method, Problem
from ..numerics.batching import concatenate, take
from ..numerics.compiling import compiled, compiled_for_each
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


def estimate_one(plan: Plan, series: Series) -> Fit:
    """Fit one series, at finer resolutions if need be. An eager result is on the host."""
    series = jax.device_put(series)
    problem, fault = pose_one(plan.space, series, plan.method.outlier_share)
    problem = dataclasses.replace(problem, series=series)
    if is_traced(plan, problem):
        return _with_fallback(solve_one, plan, problem, fault)
    problem, rung = plan.method.routed(problem)
    while rung != NO_RUNG:
        method = plan.method.at_rung(int(rung))
        fit = on_host(solve_one(problem, fault, method, plan.optimizer, plan.cov))
        rung = rung_to_retry(method, fit)
    return fit


def estimate_each(plan: Plan, series: Series) -> Fit:
    """Fit one chunk of a batch. Eagerly, each member gets the resolution that it needs."""
    series = jax.device_put(series)
    problem, fault = pose_each(plan.space, series, plan.method.outlier_share)
    problem = dataclasses.replace(problem, series=series)
    if is_traced(plan, problem):
        return _with_fallback(solve_each, plan, problem, fault)
    problem, rungs = plan.method.routed(problem)
    attempts, latest, total = [], np.zeros(len(rungs), int), 0
    while (rungs != NO_RUNG).any():
        method = plan.method.at_rung(int(rungs[rungs != NO_RUNG].min()))
        members = np.flatnonzero(rungs == method.rung)
        fits = _solve_some(plan._replace(method=method), (problem, fault), members)
        attempts.append(fits)
        rungs[members] = rung_to_retry(method, fits)
        latest[members], total = total + np.arange(len(members)), total + len(members)
    return attempts[0] if len(attempts) == 1 else take(concatenate(attempts), latest)


def rung_to_retry(method: Method, fit: Fit) -> Int[np.ndarray, "*batch"]:
    return np.where(fit.code == Status.UNRESOLVED, method.next_rung(fit.method), NO_RUNG)


def _solve_some(plan: Plan, inputs: tuple[Problem, Array], members: np.ndarray) -> Fit:
    """Solve some members of a chunk, in groups of few sizes, since each size is compiled."""
    chunk, settings = len(inputs[1]), plan[1:]
    size = chunk if 2 * len(members) > chunk else max(chunk // 16, 1)
    if size == 1 or (plan.method.fills_a_core and jax.default_backend() == "cpu"):
        inputs = on_host(inputs)
        fits = [on_host(solve_one(*take(inputs, member), *settings)) for member in members]
        return concatenate([take(fit, np.newaxis) for fit in fits])
    if len(members) == chunk:
        return on_host(solve_each(*inputs, *settings))
    inputs, groups = on_host(inputs), np.pad(members, (0, -len(members) % size), mode="edge")
    fits = [solve_each(*take(inputs, rows), *settings) for rows in groups.reshape(-1, size)]
    return take(concatenate(fits), slice(len(members)))


def _with_fallback(solver: Any, plan: Plan, problem: Problem, fault: Array) -> Fit:
    """Under tracing, the first retry is a branch of the program."""
    fit = solver(problem, fault, plan.method, plan.optimizer, plan.cov)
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


def on_host(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.array(leaf) if eqx.is_array(leaf) else leaf, tree)
