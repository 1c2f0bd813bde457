"""Which compiled program each fit runs: its first resolution, and any finer ones after it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..estimating import NO_RUNG, Method, Problem
from ..numerics.batching import concatenate, take
from ..numerics.tracing import is_traced
from ..series import Series
from ..status import Status
from .core import Plan, pose_each, pose_one, solve_each, solve_one
from .result import Fit


def estimate_one(plan: Plan, series: Series) -> Fit:
    """Fit one series, at finer resolutions if need be. An eager result is on the host."""
    problem, fault = posed(pose_one, plan, series)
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
    problem, fault = posed(pose_each, plan, series)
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


def posed(poser: Callable, plan: Plan, series: Series) -> tuple[Problem, Array]:
    series = jax.device_put(series)
    problem, fault = poser(plan.space, series, plan.method.outlier_share)
    return dataclasses.replace(problem, series=series), fault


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


def _with_fallback(solver: Callable, plan: Plan, problem: Problem, fault: Array) -> Fit:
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
