"""The picture of a nonparametric fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike

Banded = tuple[ArrayLike, ArrayLike, ArrayLike]  # the estimate, then the band's two ends


class Overlay(NamedTuple):
    """A model's curves, to compare with the estimate."""

    label: str
    drift: ArrayLike
    variance: ArrayLike


def plot_curves(
    x: np.ndarray,
    drift: Banded,
    variance: Banded,
    sample: ArrayLike,
    implied: ArrayLike,
    overlays: Sequence[Overlay] = (),
    level: float = 0.95,
) -> Any:
    """The drift and the variance side by side.

    Below each is a histogram of `sample`, with the stationary density `implied` by the curves.
    """
    import matplotlib.pyplot as plt  # slow to import, and most fits are never drawn

    figure, axes = plt.subplots(
        2, 2, figsize=(10, 4.4), sharex=True, height_ratios=[4, 1], layout="constrained"
    )
    edges = np.linspace(x[0], x[-1], 41)
    density = np.histogram(sample, edges)[0] / np.size(sample) / np.diff(edges)
    panels = {"drift": ("drift  b(x)", drift), "variance": ("variance  σ²(x)", variance)}
    for (top, bottom), (name, (title, curves)) in zip(axes.T, panels.items(), strict=True):
        estimate, low, high = np.asarray(curves)
        top.plot(x, estimate, color="C0", label="estimate")
        top.fill_between(x, low, high, color="C0", alpha=0.2, lw=0, label=f"{100 * level:g}% band")
        for index, overlay in enumerate(overlays, start=1):
            top.plot(x, getattr(overlay, name), "--", color=f"C{index}", label=overlay.label)
        top.axhline(0.0, color="0.6", lw=0.8, zorder=0)
        top.set_title(title)
        bottom.stairs(density, edges, fill=True, color="0.75")
        bottom.plot(x, implied, color="C0", lw=1)
        bottom.set(
            xlabel="x",
            xlim=(x[0], x[-1]),
            yticks=[],
            ylabel="density",
            ylim=(0, 2.5 * density.max()),
        )
    axes[0, 0].legend(frameon=False)
    return figure
