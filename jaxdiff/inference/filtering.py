"""The hidden state behind a fit: filtered, smoothed and forecast; and the one-step residuals."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy.special import ndtr, ndtri

from ..estimating import NO_RUNG, Problem
from ..likelihood import Likelihood
from ..likelihood.criterion import Findings, NegativeLoglik
from ..likelihood.kalman import linear_step
from ..likelihood.posterior import Posterior
from ..noise import Gaussian
from ..numerics.compiling import compiled
from ..numerics.driver import Vector
from ..parameters import NOISE_SD
from ..simulation import simulate
from ..sketch import Sketch
from ..status import Status
from .derived import critical_value

if TYPE_CHECKING:
    from .result import Fit

_SCORES = np.linspace(-3.6, 3.6, 13)  # where the last state's quantiles are kept, for forecasts
_DRAWS = 2**15
_FAINT = 1e-4  # the noise, in sds of a step, that stands in for a level estimated at zero


class Band(NamedTuple):
    """A law for each path and time: its mean, its standard deviation and a central interval."""

    mean: Float[np.ndarray, "paths time"]
    sd: Float[np.ndarray, "paths time"]
    low: Float[np.ndarray, "paths time"]
    high: Float[np.ndarray, "paths time"]


def states(fit: "Fit", level: float = 0.95, *, smoothed: bool = True) -> Band:
    """The state in each row given the whole series, or if not `smoothed`, given the rows so far.

    The arrays line up with `fit.data.y`, and are NaN before a path's first observation. The
    parameters are taken as known.
    """
    posterior = _posterior(fit, level)
    mean, sd, quantiles = posterior.smoothed if smoothed else posterior.filtered
    return Band(*(np.asarray(a) for a in (mean, sd, quantiles[..., 0], quantiles[..., 1])))


def residuals(fit: "Fit") -> Float[np.ndarray, "paths time"]:
    """The normal score of each observation, under its law given those before it.

    Under the true model these are independent standard normals, whatever the model and the noise
    law. They line up with `fit.data.y`, and are NaN in gaps and at each path's first observation.
    """
    return np.asarray(_posterior(fit, 0.95).residuals)


def forecast(
    fit: "Fit", horizons: ArrayLike, level: float = 0.95, *, observed: bool = False
) -> Band:
    """The state at each of `horizons` after a path's last row; if `observed`, with its noise.

    It is exact for a linear model with Gaussian noise. Otherwise it comes from simulated paths,
    to about 0.02 standard deviations. The parameters are taken as known.
    """
    ahead = np.atleast_1d(np.asarray(horizons, dtype=float))
    if ahead.ndim > 1 or not (np.isfinite(ahead).all() and (np.diff(ahead, prepend=0) >= 0).all()):
        raise ValueError(f"horizons = {horizons}. Give increasing times, from zero on.")
    series, model, noise = fit.data, fit.model, fit.noise if observed else None
    if noise is not None and series.y_sd is not None:
        raise ValueError("`y_sd` says nothing of future noise: forecast with observed=False.")
    paths, elapsed = np.arange(len(series.y)), np.asarray(series.elapsed)
    last = np.where(np.isnan(series.y), 0, np.arange(elapsed.shape[1])).max(axis=1)
    times = ahead + (elapsed[paths, series.lengths - 1] - elapsed[paths, last])[:, None]
    start = jax.tree.map(lambda a: a[paths, last], _posterior(fit, level).filtered)

    if _is_normal(fit):
        slope, offset, variance = linear_step(model, times)
        mean = np.asarray(slope * start.mean[:, None] + offset)
        variance += (slope * start.sd[:, None]) ** 2 + (0 if noise is None else noise.level**2)
        sd = np.sqrt(variance)
        return Band(mean, sd, mean - critical_value(level) * sd, mean + critical_value(level) * sd)

    def simulated(path: int) -> list[np.ndarray]:
        scores = ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)
        x0 = np.interp(scores, _SCORES, start.quantiles[path, 2:])
        key, t = jax.random.key(path), np.append(0.0, times[path])
        y = np.asarray(simulate(model, noise, key=key, times=t, x0=x0, paths=_DRAWS).y)[:, 1:]
        return [y.mean(0), y.std(0), *np.quantile(y, [(1 - level) / 2, (1 + level) / 2], axis=0)]

    return Band(*np.stack([simulated(path) for path in paths.tolist()], axis=1))


def likelihood_at(fit: "Fit") -> NegativeLoglik:
    """The likelihood of a fit's data, with `z = 0` at its estimate, on nodes that resolve it."""
    problem = _centred(fit.space, fit.data, fit.estimate)
    used = fit.method if isinstance(fit.method, Likelihood) else Likelihood()
    method: Any = used.adapted(problem.space, problem.series)[0]
    if used.found is not None:
        return _criterion(dataclasses.replace(method, found=used.found), problem)
    problem, rung = method.routed(problem)
    while rung != NO_RUNG:
        criterion = _criterion(method.at_rung(int(rung)), problem)
        resolved, findings = _checked(criterion, problem.start)
        if resolved:
            return criterion
        rung = criterion.method.rung_after(findings)
    raise ValueError(Status.UNRESOLVED.advice)


def _is_normal(fit: "Fit") -> bool:
    model, noise = fit.space.template
    return model.is_linear and (noise is None or type(noise) is Gaussian)


def _posterior(fit: "Fit", level: float) -> Posterior:
    # Forecasts share this program, so it keeps the quantiles that they need.
    scores = np.append(
        critical_value(level) * np.array([-1, 1]), [] if _is_normal(fit) else _SCORES
    )
    return jax.device_get(_laws(likelihood_at(fit), ndtr(scores)))


@compiled
def _centred(space: Any, series: Any, estimate: Vector) -> Problem:
    noise = space.build(estimate)[1]
    level = jnp.zeros(()) if noise is None else noise.level
    sketch = Sketch.of(series, level if series.y_sd is None else None)
    faint = _FAINT * sketch.step_variance(series.dt) ** 0.5
    estimate += faint * ((np.array(space.names) == NOISE_SD) & (estimate == 0))
    origin = space.origin + space.scale * space.coordinates(estimate)
    return Problem(dataclasses.replace(space, origin=origin), series, sketch)


@compiled
def _criterion(method: Likelihood, problem: Problem) -> NegativeLoglik:
    return method.criterion(problem, problem.start)


@compiled
def _checked(criterion: NegativeLoglik, z: Vector) -> tuple[Array, Findings]:
    return criterion.check(z, criterion.terms(z).sum())


@compiled
def _laws(criterion: NegativeLoglik, levels: Array) -> Posterior:
    return criterion.posterior(jnp.zeros_like(criterion.space.origin), levels)
