"""The hidden state behind a fit: filtered, smoothed and forecast; and the one-step residuals."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float
from scipy.special import ndtr, ndtri

from ..estimation.likelihood import Likelihood
from ..estimation.plan import criterion_at
from ..estimation.refining import NegativeLoglik
from ..estimation.solution import Solution
from ..filters.kalman import Kalman
from ..filters.posterior import Posterior
from ..models.linear import Linear
from ..models.table import tabulate
from ..numerics.batching import take
from ..numerics.compiling import compiled
from ..numerics.optimise import ONE
from ..numerics.tracing import on_host
from ..simulation import simulate
from ..status import Status
from .intervals import critical_value

_SCORES = np.linspace(-3.6, 3.6, 13)  # where the last state's quantiles are kept, for forecasts
_KNOTS = 64


class Band(NamedTuple):
    """A law for each row: its mean, its standard deviation and a central interval."""

    mean: Float[np.ndarray, " rows"]
    sd: Float[np.ndarray, " rows"]
    low: Float[np.ndarray, " rows"]
    high: Float[np.ndarray, " rows"]


def states(fit: Solution, level: float = 0.95, *, smoothed: bool = True) -> Band:
    """The state in each row given the whole series, or if not `smoothed`, given the rows so far.

    The arrays line up with `fit.data.y`, and are NaN before a path's first observation. The
    parameters are taken as known.
    """
    posterior = _posterior(likelihood_at(fit), level)
    mean, sd, quantiles = posterior.smoothed if smoothed else posterior.filtered
    return Band(*(np.asarray(a) for a in (mean, sd, quantiles[..., 0], quantiles[..., 1])))


def residuals(fit: Solution) -> Float[np.ndarray, " rows"]:
    """The normal score of each observation, under its law given those before it.

    Under the true model these are independent standard normals, whatever the model and the noise
    law. They line up with `fit.data.y`, and are NaN in gaps and at each path's first observation.
    """
    return np.asarray(_posterior(likelihood_at(fit), 0.95).residuals)


def forecast(
    fit: Solution,
    horizons: ArrayLike,
    level: float = 0.95,
    *,
    observed: bool = False,
    draws: int = 2**15,
) -> list[Band]:
    """The state at each of `horizons` after each path's last row; if `observed`, with its noise.

    It is exact for a linear model with Gaussian noise. Otherwise it comes from simulated paths,
    by default to about 0.02 standard deviations. The parameters are taken as known.
    """
    ahead = np.atleast_1d(np.asarray(horizons, dtype=float))
    if ahead.ndim > 1 or not (np.isfinite(ahead).all() and (np.diff(ahead, prepend=0) >= 0).all()):
        raise ValueError(f"horizons = {horizons}. Give increasing times, from zero on.")
    series, model, noise = fit.data, fit.model, fit.noise if observed else None
    if noise is not None and "y_sd" in series.inputs:
        raise ValueError("`y_sd` says nothing of future noise: forecast with observed=False.")
    criterion, clock = likelihood_at(fit), series.clock
    ends = np.array([path.stop - 1 for path in series.paths])
    last = np.maximum(series.latest(series.mask), series.latest(series.first))[ends]
    times = ahead + (clock[ends] - clock[last])[:, None]
    start = take(_posterior(criterion, level).filtered, last)

    if isinstance(criterion.filter, Kalman):
        formulas = criterion.problem.at(criterion.problem.start)[0]
        (linear,) = take(on_host(tabulate(formulas, criterion.layout.meshes)), 0)
        slope, offset, variance = on_host(_linear_step(linear, times))
        mean = linear.centre + slope * (start.mean[:, None] - linear.centre) + offset
        blur = 0.0 if noise is None else float(noise.level)
        sd = np.sqrt(variance + (slope * start.sd[:, None]) ** 2 + blur**2)
        half = critical_value(level) * sd
        return [Band(*path) for path in zip(mean, sd, mean - half, mean + half, strict=True)]

    def simulated(path: int) -> Band:
        scores = ndtri((np.arange(draws) + 0.5) / draws)
        x0 = np.interp(scores, _SCORES, start.quantiles[path, 2:])
        # The law changes smoothly with the horizon, so beyond a few it is interpolated.
        roots, knots = np.sqrt(times[path]), np.unique(times[path])
        if len(knots) > _KNOTS:
            knots = np.append(knots[0], np.geomspace(knots[1], knots[-1], _KNOTS - 1))
        key, t = jax.random.key(path), np.append(0.0, knots)
        y = np.asarray(simulate(model, noise, key=key, times=t, x0=x0, paths=draws).y)[:, 1:]
        found = y.mean(0), y.std(0), *np.quantile(y, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return Band(*(np.interp(roots, np.sqrt(knots), column) for column in found))

    return [simulated(path) for path in range(len(ends))]


def likelihood_at(fit: Solution) -> NegativeLoglik:
    """The likelihood of a fit's data, with `z = 0` at its estimate, on nodes that resolve it."""
    own = isinstance(fit.method, Likelihood)
    criterion: Any = criterion_at(fit, fit.method.repeated() if own else Likelihood())  # type: ignore[attr-defined]
    z, schedule = criterion.problem.start, criterion.first(criterion.problem.start, ONE)
    if not own:
        schedule, loss = criterion.resolved(schedule, z)
        if np.isnan(loss).any():
            raise ValueError(Status.UNRESOLVED.advice)
    return criterion.placed(next(iter(schedule)), z, ONE)


_linear_step = compiled(Linear.step)


def _posterior(criterion: NegativeLoglik, level: float) -> Posterior:
    # Forecasts share this program, so it keeps the quantiles that they need.
    scores = np.append(
        critical_value(level) * np.array([-1, 1]),
        [] if isinstance(criterion.filter, Kalman) else _SCORES,
    )
    return criterion.posterior(criterion.problem.start, ndtr(scores))
