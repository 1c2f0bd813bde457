"""Fitting one series, or each of many."""

import warnings
from collections.abc import Mapping
from typing import Any

import optax
from jaxtyping import ArrayLike

from ..estimation.method import Method
from ..estimation.plan import ESTIMATED_GAUSSIAN, Plan, make_plan
from ..estimation.screening import raise_on_fault, screen
from ..estimation.solution import Solution
from ..models import Diffusion
from ..numerics.batching import (
    concatenate,
    distinct,
    gather,
    map_chunks,
    require_memory,
    share_of,
    take,
)
from ..numerics.optimise import ONE
from ..numerics.tracing import is_traced
from ..observations import Noise
from ..series import Series, read_batch, read_series
from .result import Fit


class ConvergenceWarning(RuntimeWarning):
    """A fit ended without usable estimates. The message says what to do."""


def fit(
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
    optimizer: optax.GradientTransformation | None = None,
    cov: str | None = None,
) -> Fit:
    """Fit a diffusion to a noisy series.

    It works under `jax.jit`, `jax.vmap` and `jax.grad`. There, bad values give a status in place
    of an error.

    Args:
        model: A `Diffusion` class, for which starting values are found; or an instance, whose
            values are the start.
        y: A series, with NaN where values are missing; or a list of series that share their
            parameters.
        dt: The time from one row to the next, whatever the index says.
        times: The time of each row, in place of `dt`: numbers, dates or durations. With neither,
            a pandas date index is used.
        time_unit: The unit that dates are measured in, and so that of every rate: "second",
            "hour", "day", "year" and so on. By default it suits the step, and the summary states
            it. With plain numbers it only labels the results.
        y_sd: A known noise standard deviation for each row.
        noise: The law of the measurement error. What it leaves out is estimated, so
            `Gaussian(sd=0.1)` is a known level and `Gaussian()` an unknown one. `None` is no noise.
        method: `Likelihood()`, the default, or `Contrast()`.
        fixed: Parameters to hold at given values, by name.
        optimizer: Any optax optimiser. The default, a damped Newton method, needs no tuning.
        cov: The kind of covariance, for a method that offers several.
    """
    series, labels = read_series(y, dt=dt, times=times, y_sd=y_sd, time_unit=time_unit)
    plan, arranged = make_plan(model, series, noise, method, fixed, optimizer, cov)
    screen(plan.space, arranged)
    require_memory(arranged.y.size, plan.method.footprint(plan.space, 2**24) >> 24, "observations")
    result = Fit.around(plan.solve(arranged), series, labels)
    raise_on_fault(result.code)
    if not is_traced(result.code) and not result.converged:
        warnings.warn(result.advice, ConvergenceWarning, stacklevel=2)
    return result


def fit_each(
    model: Diffusion | type[Diffusion],
    ys: Any,
    *,
    dt: Any = None,
    times: Any = None,
    time_unit: str | None = None,
    y_sd: Any = None,
    noise: Noise | None = ESTIMATED_GAUSSIAN,
    method: Method | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    cov: str | None = None,
    chunk: int | None = None,
) -> Fit:
    """Fit each row of a (series, time) array, or each item of a list, on its own.

    The fits run in compiled chunks on every core, device and `jax.distributed` process. One that
    fails has a status that says why, and leaves the others as they were. The arguments are those
    of `fit`, and `chunk`, the number of fits compiled together; by default it suits the device.

    Returns:
        A `Fit` whose arrays have a leading axis. Index it for one member.
    """
    series, labels = read_batch(ys, dt=dt, times=times, y_sd=y_sd, time_unit=time_unit)
    plan, arranged = make_plan(model, series, noise, method, fixed, optimizer, cov)
    if is_traced(plan, arranged):
        fits = plan.solve_each(arranged, ONE.repeat(len(arranged.y)))
    else:
        fits = _in_chunks(plan, arranged, chunk)
    return Fit.around(fits, series, labels)


def _in_chunks(plan: Plan, arranged: Series, chunk: int | None) -> Solution:
    members = range(len(arranged.y))
    size = plan.chunk_size(len(members), arranged.y.shape[1], chunk)
    chunks = map_chunks(
        lambda rows: plan.solve_each(take(arranged, rows), distinct(rows)), share_of(members), size
    )
    return concatenate([fits for part in gather(list(chunks)) for fits in part])
