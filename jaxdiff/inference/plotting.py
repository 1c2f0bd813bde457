"""The arrays behind the plots of a fit."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from matplotlib.axes import Axes

from ..estimating import Criterion, Method, Problem
from ..models import Diffusion
from ..noise import Noise
from ..numerics.compiling import compiled
from ..report import fits as report
from . import derived, filtering
from .core import pose_one
from .refitting import unstarted
from .whiteness import Residuals

if TYPE_CHECKING:
    from .result import Fit

_SURFACE = np.linspace(-4.0, 4.0, 21)  # standard errors from the estimate


class _Axis(NamedTuple):
    """Where a path's rows lie on the page, and how far one unit of time moves along it."""

    rows: np.ndarray
    pace: Any
    label: str

    def after(self, horizons: np.ndarray) -> np.ndarray:
        return self.rows[-1] + self.pace * horizons


def plot_series(fit: "Fit", horizon: float | None, level: float, ax: Axes | None) -> Axes:
    series, axes = fit.data, _time_axes(fit)
    observed = [(axis.rows, series.y[path, : len(axis.rows)]) for path, axis in enumerate(axes)]
    smoothed = filtering.states(fit, level)
    states = [_band(axis.rows, smoothed, path) for path, axis in enumerate(axes)]
    if horizon is None:
        horizon = 0.1 * float(series.dt * series.lengths[0]) if len(axes) == 1 else 0.0
    if not 0 <= horizon < np.inf:
        raise ValueError(f"horizon = {horizon}: give a length of time, or zero for no forecast.")
    forecasts = []
    if horizon > 0:
        # Closer together at first, where the band opens fastest.
        ahead = horizon * np.linspace(0, 1, 25) ** 2
        band = filtering.forecast(fit, ahead, level)
        forecasts = [_band(axis.after(ahead), band, path) for path, axis in enumerate(axes)]
    return report.series_plot(observed, states, forecasts, (axes[0].label, _name(fit)), level, ax)


def plot_residuals(fit: "Fit") -> list[Axes]:
    found, axes = Residuals.of(fit.data, filtering.residuals(fit)), _time_axes(fit)
    t = np.concatenate([axis.rows[found.row[found.path == i]] for i, axis in enumerate(axes)])
    correlations = found.autocorrelation(found.values)[0], found.autocorrelation(found.sizes)[0]
    labels = axes[0].label, _name(fit)
    return report.residual_plot(t, found.values, found.previous, correlations, labels)


def plot_model(fit: "Fit", level: float) -> list[Axes]:
    y = fit.data.y[~np.isnan(fit.data.y)]
    low, high = np.quantile(y, [0.0005, 0.9995])
    x = np.asarray(fit.model.support.clip(jnp.linspace(low, high, 200), 1e-3 * (high - low)))
    curves = derived.derive(fit, _curves, x, level=level)
    drift, volatility = (
        report.Band(x, curves.estimate[i], curves.low[i], curves.high[i]) for i in range(2)
    )
    law = derived.stationary_density(fit, x, level)
    counts, edges = np.histogram(y, int(np.clip(np.sqrt(len(y)), 8, 50)), (low, high))
    density = blurred = None
    if np.isfinite(law.estimate).any():
        density = report.Band(x, law.estimate, law.low, law.high)
        noise = fit.noise
        if noise is not None and noise.level > 0 and fit.data.y_sd is None:
            blurred = np.diff(_observed_cdf(fit.model, noise, edges)) / np.diff(edges)
    histogram = counts / len(y) / np.diff(edges), edges
    return report.model_plot(drift, volatility, density, histogram, blurred, _name(fit))


def plot_surface(fit: "Fit", x: str | None, y: str | None, ax: Axes | None) -> Axes:
    errors = {name: error for name, error in fit.std_err.items() if 0 < error < np.inf}
    usual = [name for name in errors if not name.startswith("noise.")] or [""]
    x = x or next((name for name in usual if name != y), "")
    y = y or next((name for name in [*usual[::-1], *errors] if name != x), "")
    if x == y or not {x, y} <= errors.keys():
        raise ValueError(f"Name two different parameters from {list(errors)}.")
    centre = filtering.likelihood_at(fit) if fit.loglik is not None else None
    criterion, space = (centre, centre.space) if centre else _contrast_of(fit)
    columns = [fit.names.index(name) for name in (x, y)]
    grids = [_grid(fit, column) for column in columns]
    start = space.values(jnp.zeros(len(fit.names))) if centre else fit.estimate
    points = np.tile(start, (len(_SURFACE) ** 2, 1))
    points[:, columns] = np.stack(np.meshgrid(*grids), axis=-1).reshape(-1, 2)
    losses = np.asarray(_losses(criterion, space, points)).reshape(len(_SURFACE), -1)
    losses = np.where(np.isfinite(losses), losses * (fit.count if centre else 1), np.nan)
    label = "fall in log-likelihood" if centre else "rise in contrast"
    return report.surface_plot(
        grids, losses - np.nanmin(losses), list(fit.estimate[np.array(columns)]), (x, y), label, ax
    )


def _grid(fit: "Fit", column: int) -> np.ndarray:
    value, span = float(fit.estimate[column]), fit.space.ranges[column]
    reach = _SURFACE[-1] * float(np.sqrt(fit.cov[column, column]))
    below, above = min(reach, 0.9 * (value - span.low)), min(reach, 0.9 * (span.high - value))
    return np.linspace(value - below, value + above, len(_SURFACE))


def _contrast_of(fit: "Fit") -> tuple[Criterion, Any]:
    space = unstarted(fit.space)
    method, series = (fit.asked or fit.method).adapted(space, fit.data)
    problem = dataclasses.replace(pose_one(space, series, method.outlier_share)[0], series=series)
    return _criterion(method, problem, fit.estimate), problem.space


@compiled
def _criterion(method: Method, problem: Problem, estimate: Array) -> Criterion:
    z = problem.space.coordinates(estimate)
    return method.criterion(problem, jnp.where(jnp.isfinite(z), z, 0.0))


@compiled
def _losses(criterion: Criterion, space: Any, points: np.ndarray) -> Float[Array, " points"]:
    return jax.lax.map(lambda values: criterion.loss(space.coordinates(values)), points)


def _curves(model: Diffusion, _: Noise | None, x: Array) -> Float[Array, "2 points"]:
    return jnp.stack([model.drift_at(x), model.volatility_at(x)])


@compiled
def _observed_cdf(model: Diffusion, noise: Noise, y: np.ndarray) -> Array:
    law = model.stationary()
    return noise.cdf(y[:, None] - law.nodes) @ law.weights


def _band(x: np.ndarray, band: filtering.Band, path: int) -> report.Band:
    return report.Band(x, *(rows[path, : len(x)] for rows in (band.mean, band.low, band.high)))


def _name(fit: "Fit") -> str:
    name = fit.labels.name() if len(fit.data.y) == 1 else None
    return name if isinstance(name, str) else "value"


def _time_axes(fit: "Fit") -> list[_Axis]:
    """The user's own stamps where every path has increasing ones of a kind; else elapsed time."""
    unit, elapsed = fit.labels.time_unit, np.asarray(fit.data.elapsed)
    label = f"time ({unit})" if unit else "time"
    counted = [_Axis(t[:n], 1.0, label) for t, n in zip(elapsed, fit.data.lengths, strict=True)]
    stamped = []
    for path, axis in enumerate(counted):
        index = fit.labels.index(path)
        if isinstance(index, pd.PeriodIndex):
            index = index.to_timestamp()
        if isinstance(index, pd.DatetimeIndex):
            # Microseconds reach across any span of dates, and are as fine as matplotlib draws.
            index = index.tz_localize(None).as_unit("us")
        if index is None or index.dtype.kind not in "iufM" or not index.is_monotonic_increasing:
            return counted
        rows = index.to_numpy()
        own = "" if index.dtype.kind == "M" else label
        pace = (rows[-1] - rows[0]) / (axis.rows[-1] or 1.0)
        stamped.append(_Axis(rows, pace, own if index.name is None else str(index.name)))
    return stamped if len({axis.rows.dtype.kind == "M" for axis in stamped}) == 1 else counted
