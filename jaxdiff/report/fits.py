"""Plots of one fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from .canvas import GREY, colour, panels, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DENSE = 5000  # points beyond which a vector file would be slow to open


class Ribbon(NamedTuple):
    x: Any
    middle: Any
    low: Any
    high: Any


def series_plot(
    observed: Sequence[tuple[Any, Any]],
    states: Sequence[Ribbon],
    forecasts: Sequence[Ribbon],
    labels: tuple[str, str],
    level: float,
    ax: Axes | None,
) -> Axes:
    """Paths as (times, values), with their smoothed states and forecasts."""
    ax = ax or panels(1, (9.0, 3.6))[1][0]
    count = sum(len(y) for _, y in observed)
    for number, (t, y) in enumerate(observed):
        _dots(ax, t, y, count, label=None if number else "observed")
    for name, bands, shade in (("state", states, 0), ("forecast", forecasts, 1)):
        for number, band in enumerate(bands):
            label = None if number else f"{name}, {100 * level:g}% band"
            _band(ax, band, colour(shade), label, 1.4 if count < 500 or shade else 0.7)
    _time_axis(ax, observed[0][0], labels[0])
    ax.set_ylabel(plain(labels[1]))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderaxespad=0)
    return ax


def residual_plot(
    t: Any, residuals: Any, previous: Any, correlations: tuple[Any, Any], labels: tuple[str, str]
) -> list[Axes]:
    """Residuals in time, their autocorrelations, their quantiles, and their size by level."""
    _, axes = panels(4, (4.4, 2.9), columns=2)
    course, memory, quantiles, size = axes
    count = len(residuals)
    _dots(course, t, residuals, count)
    course.axhline(0, color="black", linewidth=0.8)
    _time_axis(course, t, labels[0])
    course.set(ylabel="residual", title="In time")

    lags = 1 + np.arange(len(correlations[0]))
    memory.axhspan(*(np.array([-1.96, 1.96]) / np.sqrt(count)), color=GREY, alpha=0.25, lw=0)
    for shade, (name, values) in enumerate(zip(("residual", "size"), correlations, strict=True)):
        memory.bar(lags + 0.4 * shade - 0.2, values, 0.4, color=colour(shade), label=name)
    memory.set(xlabel="lag", title="Autocorrelation (grey: 95% of chance)")
    memory.locator_params("x", integer=True)
    memory.legend(frameon=False, ncols=2)

    _dots(quantiles, ndtri((np.arange(count) + 0.5) / count), np.sort(residuals), count)
    quantiles.axline((0, 0), slope=1, color=colour(0), linewidth=1)
    quantiles.set(xlabel="normal quantile", ylabel="residual quantile", title="Against the normal")

    groups = np.array_split(np.argsort(previous), int(np.clip(count // 30, 2, 15)))
    spreads = np.array([np.sqrt(np.mean(residuals[group] ** 2)) for group in groups])
    errors = 1.96 * spreads / np.sqrt([2 * len(group) for group in groups])
    size.errorbar([previous[g].mean() for g in groups], spreads, errors, fmt="o", color=colour(0))
    size.axhline(1, color="black", linewidth=0.8)
    size.set(xlabel=f"previous {plain(labels[1])}", ylabel="residual sd", title="Size by level")
    size.locator_params("x", nbins=5)
    return axes


def model_plot(
    drift: Ribbon,
    volatility: Ribbon,
    density: Ribbon | None,
    histogram: tuple[Any, Any],
    blurred: Any | None,
    name: str,
) -> list[Axes]:
    """The fitted curves, and the stationary density over a histogram (heights, edges) of the data.

    `blurred` is the height that each bar should have, noise included.
    """
    _, axes = panels(2 if density is None else 3)
    axes[0].axhline(0, color="black", linewidth=0.8)
    for ax, band, title in zip(axes, (drift, volatility), ("Drift", "Volatility"), strict=False):
        _band(ax, band, colour(0))
        ax.set_title(title)
    axes[1].set_ylim(0, 1.15 * np.nanmax(np.minimum(volatility.high, 3 * volatility.middle)))
    if density is not None:
        heights, edges = histogram
        axes[2].stairs(heights, edges, fill=True, color=GREY, alpha=0.35, label="observed")
        _band(axes[2], density, colour(0), "state")
        if blurred is not None:
            centres = (edges[1:] + edges[:-1]) / 2
            axes[2].plot(centres, blurred, "--", color=colour(1), label="with noise")
        top = min(np.nanmax(density.middle), 3 * heights.max())
        axes[2].set(title="Stationary density", ylim=(0, 1.4 * max(top, heights.max())))
        axes[2].legend(frameon=False, fontsize="small")
    for ax in axes:
        ax.set_xlabel(plain(name))
        ax.locator_params("x", nbins=5)
    return axes


def surface_plot(
    grids: Sequence[Any],
    rise: Any,
    estimate: Sequence[float],
    names: Sequence[str],
    label: str,
    ax: Axes | None,
) -> Axes:
    """Contours of a loss above its least value; `rise` has a row for each of the second grid."""
    ax = ax or panels(1, (5.2, 3.9))[1][0]
    # Evenly spaced in the root, so that a quadratic bowl shows evenly spaced rings.
    levels = np.nanquantile(rise, 0.9) * np.linspace(0, 1, 13) ** 2
    filled = ax.contourf(*grids, rise, levels=levels, cmap="Blues_r", norm="linear", extend="max")
    ax.contour(*grids, rise, levels=levels[1:], colors="white", linewidths=0.5)
    ax.plot(*estimate, "+", color=colour(4), markersize=12, markeredgewidth=2)
    ax.figure.colorbar(filled, ax=ax, label=label, format="%.3g")
    ax.set(xlabel=plain(names[0]), ylabel=plain(names[1]))
    ax.locator_params("x", nbins=5)
    return ax


def _dots(ax: Axes, x: Any, y: Any, count: int, label: str | None = None) -> None:
    size = float(np.clip(50 / np.sqrt(count), 1.5, 6))
    ax.plot(x, y, "o", color=GREY, ms=size, mew=0, rasterized=count > _DENSE, zorder=1, label=label)


def _band(ax: Axes, band: Ribbon, shade: str, label: str | None = None, width: float = 1.6) -> None:
    dense = len(band.x) > _DENSE
    ax.fill_between(band.x, band.low, band.high, color=shade, alpha=0.25, lw=0, rasterized=dense)
    ax.plot(band.x, band.middle, color=shade, linewidth=width, label=label, rasterized=dense)


def _time_axis(ax: Axes, t: Any, label: str) -> None:
    ax.set_xlabel(plain(label))
    if np.asarray(t).dtype.kind == "M":
        import matplotlib.dates as mdates

        ax.xaxis.set_major_locator(mdates.AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(mdates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
