"""What every plot shares: colours, panels and plain-text labels."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREY = "#8C8C8C"


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def plain(text: object) -> str:
    """A user's name, safe from being read as mathematics."""
    return str(text).replace("$", r"\$")


def panels(
    count: int, size: tuple[float, float] = (3.6, 3.0), columns: int = 4
) -> tuple[Figure, list[Axes]]:
    """A new figure with `count` panels, each of the given size in inches."""
    import matplotlib.pyplot as plt  # slow to import, and most fits are never drawn

    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes
