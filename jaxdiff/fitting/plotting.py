"""The arrays behind the plots of a fit."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from ..analysis import derived, states
from ..analysis.whiteness import Residuals
from ..estimation.plan import criterion_at
from ..estimation.solution import Solution
from ..formulas import Formulas
from ..models import Diffusion
from ..models.stationary import StationaryLaw
from ..models.table import Table, tabulate
from ..numerics.batching import broadcast
from ..numerics.compiling import for_each
from ..numerics.optimise import ONE
from ..observations import Noise
from ..report import fits as report
from ..series import Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRAWS = 2**12  # a band's edge is then within a hundredth of its width
_SURFACE = np.linspace(-4.0, 4.0, 21)  # standard errors from the estimate


class _Axis(NamedTuple):
    """Where a path's rows lie on the page, and how far one unit of time moves along it."""

    rows: np.ndarray
    pace: Any
    label: str

    def after(self, horizons: np.ndarray) -> np.ndarray:
        return self.rows[-1] + self.pace * horizons


def plot_series(
    fit: Solution, labels: Labels, horizon: Any, level: float, ax: "Axes | None"
) -> "Axes":
    series, axes = fit.data, _time_axes(fit, labels)
    paths, smoothed = list(zip(axes, series.paths, strict=True)), states.states(fit, level)
    observed = [(axis.rows, series.y[rows]) for axis, rows in paths]
    hidden = [_ribbon(axis.rows, smoothed, rows) for axis, rows in paths]
    if horizon is None:
        horizon = 0.1 * float(series.dt * series.length) if len(axes) == 1 else 0.0
    horizon = labels.durations(horizon, "horizon").item()
    if not 0 <= horizon < np.inf:
        raise ValueError(f"horizon = {horizon}: give a length of time, or zero for no forecast.")
    forecasts = []
    if horizon > 0:
        # Closer together at first, where the band opens fastest.
        ahead = horizon * np.linspace(0, 1, 25) ** 2
        bands = zip(axes, states.forecast(fit, ahead, level, draws=_DRAWS), strict=True)
        forecasts = [_ribbon(axis.after(ahead), band, slice(None)) for axis, band in bands]
    return report.series_plot(
        observed, hidden, forecasts, (axes[0].label, _name(fit, labels)), level, ax
    )


def plot_residuals(fit: Solution, labels: Labels) -> "list[Axes]":
    found, axes = Residuals.of(fit.data, states.residuals(fit)), _time_axes(fit, labels)
    t = np.concatenate([axis.rows[found.row[found.path == i]] for i, axis in enumerate(axes)])
    correlations = found.autocorrelation(found.values)[0], found.autocorrelation(found.sizes)[0]
    names = axes[0].label, _name(fit, labels)
    return report.residual_plot(t, found.values, found.previous, correlations, names)


def plot_model(fit: Solution, labels: Labels, level: float) -> "list[Axes]":
    y = fit.data.y[~np.isnan(fit.data.y)]
    low, high = np.quantile(y, [0.0005, 0.9995])
    x = np.asarray(fit.model.support.clip(np.linspace(low, high, 200), 1e-3 * (high - low)))
    curves = derived.derive(fit, _curves, x, level=level)
    drift, volatility = (
        report.Ribbon(x, curves.estimate[i], curves.low[i], curves.high[i]) for i in range(2)
    )
    law = derived.stationary_density(fit, x, level)
    counts, edges = np.histogram(y, int(np.clip(np.sqrt(len(y)), 8, 50)), (low, high))
    density = blurred = None
    if np.isfinite(law.estimate).any():
        density = report.Ribbon(x, law.estimate, law.low, law.high)
        noise = fit.noise
        if noise is not None and noise.level > 0 and not fit.data.inputs:
            (table,) = tabulate(
                *broadcast((Formulas.of(fit.model), derived.stationary_mesh(fit)), 1)
            )
            below = _observed_cdf(table, *broadcast((Formulas.of(noise), edges), 1))
            blurred = np.diff(np.asarray(below)[0]) / np.diff(edges)
    histogram = counts / len(y) / np.diff(edges), edges
    return report.model_plot(drift, volatility, density, histogram, blurred, _name(fit, labels))


def plot_surface(fit: Solution, x: str | None, y: str | None, ax: "Axes | None") -> "Axes":
    errors = {name: error for name, error in fit.std_err.items() if 0 < error < np.inf}
    usual = [name for name in errors if not name.startswith("noise.")] or [""]
    x = x or next((name for name in usual if name != y), "")
    y = y or next((name for name in [*usual[::-1], *errors] if name != x), "")
    if x == y or not {x, y} <= errors.keys():
        raise ValueError(f"Name two different parameters from {list(errors)}.")
    likelihood, columns = fit.loglik is not None, [fit.names.index(name) for name in (x, y)]
    criterion = states.likelihood_at(fit) if likelihood else criterion_at(fit)
    space, centre = criterion.problem.space, criterion.problem.start
    criterion = criterion.settled(centre, ONE)
    grids = [_grid(fit, column) for column in columns]
    points: Any = np.tile(space.values(centre), (len(_SURFACE) ** 2, 1))
    points[:, columns] = np.stack(np.meshgrid(*grids), axis=-1).reshape(-1, 2)
    losses = np.array(
        [criterion.following(z[None], ONE).value(z[None], ONE) for z in space.coordinates(points)]
    )
    losses = np.where(
        np.isfinite(losses), losses / (1 if likelihood else fit.count), np.nan
    ).reshape(len(_SURFACE), -1)
    label = "fall in log-likelihood" if likelihood else "rise in contrast"
    return report.surface_plot(
        grids, losses - np.nanmin(losses), list(fit.estimate[np.array(columns)]), (x, y), label, ax
    )


def _grid(fit: Solution, column: int) -> np.ndarray:
    value, span = float(fit.estimate[column]), fit.space.ranges[column]
    reach = _SURFACE[-1] * float(np.sqrt(fit.cov[column, column]))
    below, above = min(reach, 0.9 * (value - span.low)), min(reach, 0.9 * (span.high - value))
    return np.linspace(value - below, value + above, len(_SURFACE))


def _curves(model: Diffusion, _: Noise | None, x: Array) -> Float[Array, "2 points"]:
    return jnp.stack([model.drift_at(x), model.volatility_at(x)])


@for_each
def _observed_cdf(table: Table, noise: Formulas, y: Array) -> Array:
    law = StationaryLaw(table)
    return noise.built.cdf(y[:, None] - law.nodes) @ law.weights


def _ribbon(x: np.ndarray, band: states.Band, rows: slice) -> report.Ribbon:
    return report.Ribbon(x, band.mean[rows], band.low[rows], band.high[rows])


def _name(fit: Solution, labels: Labels) -> str:
    name = labels.name() if len(fit.data.paths) == 1 else None
    return name if isinstance(name, str) else "value"


def _time_axes(fit: Solution, labels: Labels) -> list[_Axis]:
    """The user's own stamps where every path has increasing ones of a kind; else elapsed time."""
    unit, elapsed = labels.time_unit, np.asarray(fit.data.elapsed)
    label = f"time ({unit})" if unit else "time"
    counted = [_Axis(elapsed[rows], 1.0, label) for rows in fit.data.paths]
    stamped = []
    for path, axis in enumerate(counted):
        index = labels.index(path)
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
