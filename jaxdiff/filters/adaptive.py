"""The adaptive point-mass filter: for narrow or kinked noise, fine steps and paths that wander."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..models.domain import SIDES, from_line
from ..numerics.batching import take
from ..numerics.compiling import for_active
from ..numerics.stages import Stage
from ..numerics.tracing import array_module, frozen, is_traced, select
from ..series import Series
from ..transitions.lamperti import Walls
from ..transitions.tabulated import StepTable
from .base import Filter, StateSpace, at_rows, map_blocks
from .dynamics import Dynamics, chained, tabulated, transformed
from .layout import Layout
from .nodes import Nodes, rule
from .posterior import Marginals, PointMasses, Posterior
from .rows import Rows
from .smoother import Smoother, Windows

_BLOCK = 128  # rows whose nodes are placed at once


@dataclasses.dataclass(frozen=True)
class Adaptive(Filter):
    """Each row has nodes of its own, placed by a Gaussian smoother.

    Attributes:
        nodes: The number of nodes in each row. One is enough for exact observations.
        lattice: That of a lattice through which long steps pass, or zero.
        parts: The number of rows that each step is cut into, where no lattice spans the path.
    """

    nodes: int
    lattice: int = 0
    parts: int = 1
    walls: Walls = (False, False)
    spare = 2  # sub-steps that are not taken on the lattice

    def __str__(self) -> str:
        rows = f"{self.nodes} nodes that follow the data"
        lattice = f", by way of {self.lattice} more" * (self.lattice > 0)
        parts = f", in {self.parts} sub-steps" * (self.parts > 1)
        return (rows if self.nodes > 1 else "transition densities") + lattice + parts

    @property
    def cells(self) -> int:
        return 256 if max(4 * self.nodes, self.lattice, 32 * self.parts) <= 128 else 2048

    @property
    def depth(self) -> float:
        """More nodes also reach further, so that comparing two filters checks the windows too."""
        return 11 + 1.8 * math.sqrt(self.nodes) + 0.2 * math.sqrt(self.lattice)

    @property
    def cost(self) -> float:
        return (64 * self.nodes**2 * (1 + (self.lattice > 0)) + 8192 + self.lattice**2) * self.parts

    def doubled(self) -> Self:
        """With every size doubled at once, for a check that cannot choose among them."""
        nodes, parts = (size * (1 + (size > 1)) for size in (self.nodes, self.parts))
        return self._replace(nodes=nodes, lattice=2 * self.lattice, parts=parts)

    def lighter(self) -> Self | None:
        return self._replace(nodes=self.nodes // 2) if self.nodes > 8 else None

    def for_states(self) -> Self:
        return self._replace(nodes=max(2 * self.nodes, 32))

    def arrange(self, series: Series) -> Series:
        # A traced series seldom has gaps, and closing them would cost it the table of its one step.
        is_kept = series.is_complete or (is_traced(series) and self.nodes > 1)
        return series if is_kept else series.only(series.mask)

    def stages(self, series: Series, layout: Layout, stationary: Array) -> list[Stage]:
        step = frozen(series.dt) / self.parts
        if not self.lattice:
            return [Stage(transformed, (self.walls, step, stationary))]
        lattice, regular = layout.lattice, series.steps is None
        shortest = array_module(step, layout).minimum(step, lattice.substep)
        return [
            Stage(transformed, (self.walls, shortest, stationary)),
            Stage(chained, (lattice, regular)),
            *[Stage(tabulated, (step, lattice.substep))] * regular,
        ]

    def essentials(self, dynamics: Dynamics, layout: Layout) -> tuple[Filter, Dynamics, Any]:
        if not isinstance(dynamics.chain, StepTable):
            return self, dynamics, layout
        return Adaptive(self.nodes, parts=self.parts), dynamics.without_expansion(), None

    def windows(
        self, system: StateSpace, series: Series, active: Array, depth: float
    ) -> tuple[Windows, Array]:
        """For a batch: each row's window, and the ends of them all."""
        settings = (np.full(len(active), value) for value in (depth, 1 if self.nodes <= 8 else 3))
        return _windows(active, 1, self.parts, *frozen((_unchained(system), series)), *settings)

    def place(
        self, system: StateSpace, series: Series, layout: Layout, active: Array
    ) -> Nodes | None:
        if self.nodes == 1:
            return None
        windows = self.windows(system, series, active, self.depth)[0]
        sizes, depth = (self.nodes, self.parts, *self.walls), np.full(len(active), self.depth)
        return _nodes(active, 1, sizes, *frozen((_unchained(system), series)), windows, depth)

    def log_terms(
        self, system: StateSpace, series: Series, layout: Layout, placed: Nodes | None
    ) -> Float[Array, " rows"]:
        rows = Rows.of(self.nodes, self.walls, system, _subdivided(series, self.parts), layout)
        return rows.run(placed)[0].reshape(-1, self.parts).sum(1)

    def posterior(
        self, system: StateSpace, series: Series, layout: Layout, levels: Array
    ) -> Posterior:
        series = _subdivided(series, self.parts)
        rows = Rows.of(self.nodes, self.walls, system, series, layout)
        smoother = Smoother(system, series)
        windows, predicted = smoother.smooth(self.depth, 4)
        so_far = smoother.tilt(predicted, self.depth)[0]
        both = jax.tree.map(lambda *pair: jnp.stack(pair), windows, so_far)

        def laws(inputs: tuple[Windows, Array]) -> tuple[Nodes, Array]:
            windows, filtering = inputs
            nodes = _rule(self.nodes, self.walls, system, series, windows, self.depth)

            def total(nudge: Array) -> tuple[Array, Array]:
                terms, masses = rows.run(nodes, nudge, filtering)
                return terms.sum(), masses

            # The derivative in a node's log-weight is its probability given every row.
            smoothed, filtered = jax.grad(total, has_aux=True)(jnp.zeros_like(nodes.line))
            return nodes, jnp.where(filtering, filtered, smoothed)

        nodes, masses = jax.lax.map(laws, (both, np.array([False, True])))
        x = from_line(smoother.lamperti.table.ends, nodes.line)[0]
        marginals = jax.vmap(jax.vmap(lambda *law: PointMasses(*law).marginals(levels)))(x, masses)
        if system.noise is None:
            known = Marginals(series.y, 0 * series.y, series.y[:, None] + 0 * levels)
            marginals = jax.vmap(lambda laws: select(series.mask, known, laws))(marginals)
        smoothed, filtered = take(marginals, 0), take(marginals, 1)

        span = smoother.span(predicted, 30.0)
        peak = windows.peak if system.noise is not None else windows.mean
        margin = jnp.ptp(span, axis=1) / 8  # keeps an outlier's tail in view
        ends = SIDES * jnp.maximum(SIDES * span, SIDES * peak[:, None] + margin[:, None])
        ends, untied = jnp.clip(ends, *smoother.lamperti.extent), windows.tied & False
        whole = Windows(ends, span.mean(1), peak, windows.scale, untied, predicted)
        residuals = rows.residuals(take(nodes, 1), masses[1], whole, self.depth)
        return take(Posterior(filtered, smoothed, residuals), np.s_[self.parts - 1 :: self.parts])


def _subdivided(series: Series, parts: int) -> Series:
    return series if parts == 1 else series.subdivided(parts)


def _unchained(system: StateSpace) -> StateSpace:
    """Placing nodes needs no lattice, and so shares its programs between all."""
    return system._replace(dynamics=system.dynamics._replace(chain=None))


def _rule(
    size: int, walls: Walls, system: StateSpace, series: Series, windows: Windows, depth: Any
) -> Nodes:
    lamperti = system.dynamics.lamperti
    smooth = ~series.mask | (system.observation is None or system.observation.is_smooth)

    def block(rows: Array) -> Nodes:
        return rule(lamperti, walls, at_rows(windows, rows), at_rows(smooth, rows), size, depth)

    return map_blocks(block, series, _BLOCK)


@for_active
def _windows(
    parts: int, system: StateSpace, series: Series, depth: Array, passes: Array
) -> tuple[Windows, Array]:
    series = _subdivided(series, parts)
    windows = Smoother(system, series).smooth(depth, passes)[0]
    outermost = jnp.max(SIDES * windows.ends, 0, where=series.held[:, None], initial=-np.inf)
    return windows, SIDES * outermost


@for_active
def _nodes(
    sizes: tuple, system: StateSpace, series: Series, windows: Windows, depth: Array
) -> Nodes:
    return _rule(sizes[0], sizes[2:], system, _subdivided(series, sizes[1]), windows, depth)
