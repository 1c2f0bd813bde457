"""Plots of a Monte Carlo study."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from .canvas import GREY, colour, panels, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def box_plot(estimates: Mapping[str, Mapping[str, Any]], truth: Mapping[str, Mapping]) -> Figure:
    """A panel for each parameter and a box for each method. Its true value is a dashed line.

    Args:
        estimates: Arrays of estimates, by method and then by parameter. NaNs are left out.
        truth: Likewise the true values, for those parameters that have one.
    """
    parameters = _parameters(estimates)
    figure, axes = panels(len(parameters), (max(3.6, 1.0 + 0.7 * len(estimates)), 3.4))
    crowded = max(len(str(method)) for method in estimates) > 8
    for ax, parameter in zip(axes, parameters, strict=True):
        for place, (method, found) in enumerate(estimates.items()):
            values = np.asarray(found.get(parameter, ()), dtype=float)
            ax.boxplot(
                values[np.isfinite(values)],
                positions=[place],
                widths=0.55,
                patch_artist=True,
                manage_ticks=False,
                boxprops={"facecolor": (colour(place), 0.35), "edgecolor": colour(place)},
                medianprops={"color": colour(place), "linewidth": 2},
                flierprops={"marker": ".", "markersize": 3, "markeredgecolor": GREY},
            )
            if parameter in found and parameter in truth[method]:
                ends, value = (place - 0.5, place + 0.5), truth[method][parameter]
                ax.hlines(value, *ends, color="black", linestyle="--", linewidth=1)
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if crowded else {}
        ax.set_xticks(range(len(estimates)), [plain(method) for method in estimates], **slant)
        ax.set(title=plain(parameter), xlim=(-0.6, len(estimates) - 0.4))
    axes[0].set_ylabel("estimate (dashed: true value)" if any(truth.values()) else "estimate")
    return figure


def coverage_plot(
    coverage: Mapping[str, Mapping[str, float]], counts: Mapping[str, int], level: float = 0.95
) -> Figure:
    """How often each method's intervals held the true value, with 95% Wilson intervals.

    Args:
        coverage: Shares between 0 and 1, by method and then by parameter.
        counts: The number of replications behind each method's shares.
        level: The intervals' nominal level.
    """
    parameters = _parameters(coverage)
    figure, (ax,) = panels(1, (max(5.5, 2.5 + 1.1 * len(parameters)), 3.4))
    for place, (method, shares) in enumerate(coverage.items()):
        share = np.array([shares.get(parameter, np.nan) for parameter in parameters], dtype=float)
        x = np.arange(len(parameters)) + 0.6 * ((place + 0.5) / len(coverage) - 0.5)
        ax.vlines(x, *_wilson(share, max(counts[method], 1)), color=colour(place))
        ax.plot(x, share, "o", color=colour(place), label=plain(method))
    ax.axhline(level, color="black", linestyle="--", linewidth=1, label="nominal")
    ax.set_xticks(range(len(parameters)), [plain(parameter) for parameter in parameters])
    ax.set(xlim=(-0.5, len(parameters) - 0.5), ylabel=f"coverage of {100 * level:g}% intervals")
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _parameters(by_method: Mapping[str, Mapping[str, Any]]) -> list[str]:
    names = list(dict.fromkeys(name for found in by_method.values() for name in found))
    if not names:
        raise ValueError("There is nothing to plot: no method has a result for any parameter.")
    return names


def _wilson(share: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    pull = ndtri(0.975) ** 2 / count
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (share + pull / 2 - half) / (1 + pull), (share + pull / 2 + half) / (1 + pull)
