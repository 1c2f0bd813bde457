"""The layouts of nodes, from cheap to dear, and which of them can resolve a series."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from ..models import Diffusion
from ..noise import Gaussian, Noise
from ..numerics.tracing import is_traced
from ..series import Series
from ..transitions import Exact, Transition
from .demands import Demands
from .direct import Direct
from .following import Following
from .grid import Grid
from .kalman import Kalman
from .track import Errors

Layout = Kalman | Direct | Grid | Following

_OVERLAPS = {32: 16, 48: 32, 64: 64, 80: 64, 96: 128, 144: 256, 216: 512}
_BRIEF_OVERLAP = 16
_SHORT_STEP = 0.12  # in the model's fastest relaxation time


def ladder(
    model: Diffusion, noise: Noise | None, transition: Transition, series: Series
) -> tuple[Layout, ...]:
    """Every layout that could serve, the cheapest first."""
    complete = not is_traced(series) and bool(np.sum(~np.isnan(series.y)) == series.lengths.sum())
    exact, closed, linear = isinstance(transition, Exact), model.has_closed_form, model.is_linear
    if noise is None and (closed or not exact):
        return (Direct(transition, False, complete),)
    if not exact:
        return tuple(Following(transition, nodes, 1) for nodes in (24, 40, 64, 96))
    if type(noise) is Gaussian and linear:
        return (Kalman(steady=complete and series.steps is None and series.y_sd is None),)

    def grids(integrated: bool, *sizes: int) -> list[Layout]:
        if not integrated and (noise is None or not Errors(noise).is_smooth):
            return []
        # A filter that forgets quickly can be cut into more pieces, which multiply faster.
        overlaps = {nodes: sorted({_BRIEF_OVERLAP, _OVERLAPS[nodes]}) for nodes in sizes}
        return [Grid(nodes, rows, integrated) for nodes in sizes for rows in overlaps[nodes]]

    def following(*shapes: tuple[int, int]) -> list[Layout]:
        return [Following(transition, *s) for s in shapes if s[1] == 1 or not linear]

    def normal(nodes: int) -> list[Layout]:
        return [Following(transition, nodes, 1, normal=True)] * (type(noise) is Gaussian)

    if noise is None:
        first, last = following((16, 4)), following((24, 8), (32, 16))
        return (
            Direct(transition, True, complete),
            *grids(True, 48, 64, 96),
            *first,
            *grids(True, 144),
            *last,
        )
    return (
        *grids(False, 32, 48, 64),
        *normal(8),
        *grids(False, 80, 96),
        *grids(True, 48),
        *normal(12),
        *grids(True, 64),
        *grids(False, 144),
        *grids(True, 96),
        *following((24, 1)),
        *grids(True, 144),
        *following((40, 1), (24, 3), (64, 1), (40, 3)),
        *grids(True, 216),
        *([Following(transition, 24, 1, closed=True)] * (closed and not linear)),
        *following((96, 1), (64, 4)),
    )


def general_rung(layouts: tuple[Layout, ...]) -> int:
    """The layout for traced calls, which cannot retry: one that serves most series."""
    if isinstance(layouts[0], Direct):
        matches = [isinstance(layout, Following) for layout in layouts]
    else:
        matches = [
            isinstance(layout, Grid) and min(layout.nodes, layout.overlap) >= 64
            for layout in layouts
        ]
    return int(np.argmax(matches))


def first_suitable(
    layouts: tuple[Layout, ...], demands: Demands, lowest: int
) -> Int[np.ndarray, "*batch"]:
    """The first rung from `lowest` on whose layout meets the demands, or else the last."""
    demands = jax.device_get(demands)
    # Without a start there are no demands, and the cheapest layout can say so.
    met = [_meets(layout, demands) | np.isnan(demands.step) for layout in layouts[lowest:-1]]
    return lowest + np.argmax([*met, np.ones(demands.step.shape, bool)], axis=0)


def next_suitable(
    layouts: tuple[Layout, ...], demands: Demands, failed: int
) -> Int[np.ndarray, "*batch"]:
    """Likewise after a rung that met the demands and failed, so that they were too low."""
    layout = layouts[failed]
    if isinstance(layout, Grid):
        size = "integrated_nodes" if layout.integrated else "nodes"
        least = {size: layout.nodes + 1, "memory": _BRIEF_OVERLAP + 1}
        raised: Any = {name: np.maximum(getattr(demands, name), at) for name, at in least.items()}
        demands = demands._replace(**raised)
    return first_suitable(layouts, demands, failed + 1)


def _meets(layout: Layout, demands: Demands) -> Bool[Array, "*batch"] | bool:
    if isinstance(layout, Grid):
        nodes = demands.integrated_nodes if layout.integrated else demands.nodes
        return (nodes <= layout.nodes) & (demands.memory <= layout.overlap)
    if isinstance(layout, Following) and not layout.closed:
        nodes = demands.normal_nodes if layout.normal else demands.window_nodes
        return (demands.step <= _SHORT_STEP * layout.substeps) & (nodes <= layout.nodes)
    return demands.step <= _SHORT_STEP if isinstance(layout, Direct) else True
