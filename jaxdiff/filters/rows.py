"""The forward pass of the adaptive filter, from each row's own nodes to the next row's."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.polynomial import hermite_e

from ..models.domain import from_line, to_line
from ..numerics.batching import column, take
from ..numerics.tracing import frozen, select
from ..series import Series
from ..transitions import Exact
from ..transitions.chain import MarkovChain
from ..transitions.kernel import Kernel
from ..transitions.lamperti import Sites, Walls
from ..transitions.tabulated import StepTable, TabulatedKernel
from .base import StateSpace, at_rows, map_blocks, observed, scan_blocks
from .initial import log_initial
from .layout import Layout
from .nodes import Nodes, rule
from .posterior import normal_score
from .smoother import Windows

_BLOCK = 64  # rows whose transition matrices are built at once
_TINY = 1e-250
_IMPOSSIBLE = -1e6  # a log-density
_FAR = 6.0
_SHARPENING = 4
# Row m: He_2m(z) / m!, as a polynomial in z².
_SHARPENERS = np.array(
    [
        np.pad(hermite_e.herme2poly([0] * 2 * m + [1])[::2], (0, _SHARPENING - m))
        / math.factorial(m)
        for m in range(_SHARPENING + 1)
    ]
)


class _Bridge(NamedTuple):
    """A long step: onto the lattice, a whole number of sub-steps along it, and off it again."""

    taken: Bool[Array, " rows"]
    entry: Float[Array, "rows nodes lattice"]
    substeps: Float[Array, " rows"]
    exit: Float[Array, "rows nodes lattice"]


class Rows(NamedTuple):
    """A series, with all that carries masses from each row's nodes to the next."""

    size: int
    walls: Walls
    system: StateSpace
    series: Series
    kernel: Kernel
    normaliser: Float[Array, ""]
    chain: MarkovChain | None = None
    substep: Any = None

    @classmethod
    def of(
        cls, size: int, walls: Walls, system: StateSpace, series: Series, layout: Layout
    ) -> Self:
        lamperti, normaliser, chain = system.dynamics
        if isinstance(chain, StepTable):
            return cls(size, walls, system, series, TabulatedKernel(lamperti, chain), normaliser)
        kernel = system.transition.kernel(lamperti, walls, series.gaps.max())
        return cls(size, walls, system, series, kernel, normaliser, chain, layout.lattice.substep)

    def run(
        self, nodes: Nodes | None, nudge: Array | None = None, filtering: Any = False
    ) -> tuple[Array, Array]:
        """Each row's log-density and masses. Unless `filtering`, only their sums are accurate."""
        series, stationary = self.series, self.system.stationary

        @jax.jit  # differentiated once, though the loop's body is several times
        def moves(rows: Array) -> tuple:
            around = jnp.minimum(jnp.append(rows[0] - 1, rows), series.length - 1)
            sites, log_weights, log_volatility, spacing = self._weighted(nodes, around)
            start, end = take(sites, np.s_[:-1]), take(sites, np.s_[1:])
            log_weights = log_weights[1:] + (0.0 if nudge is None else at_rows(nudge, rows))
            # The likelihood sums over both rows, so either may resolve the density between them.
            spacing = jnp.minimum(spacing[:-1], jnp.where(filtering, np.inf, spacing[1:]))
            first, seen = at_rows((series.first, series.mask), rows)
            first |= rows >= series.length
            initial = log_initial(end, log_volatility[1:], self.normaliser, stationary)
            gaps = at_rows(series.gaps, rows)
            return *self._steps(start, end, log_weights, gaps, spacing, first, initial), first, seen

        def block(mass: Array, rows: Array) -> tuple[Array, tuple[Array, Array]]:
            steps, shift, first, seen = moves(rows)

            # Only a frozen scale is taken out here, so the loop has few derivatives to carry.
            def advance(mass: Array, step: tuple) -> tuple[Array, tuple[Array, Array]]:
                moved = self._move(mass, *step)
                scale = frozen(moved.sum())
                return moved / scale, (moved / scale, scale)

            if nodes is None:  # each state is known, so the steps are independent
                masses = jnp.ones((len(rows), 1))
                gains = jnp.log(jax.vmap(self._move, (None, 0, 0))(mass, *steps)[:, 0])
            else:
                masses, scales = jax.lax.scan(advance, mass, steps)[1]
                totals = masses.sum(1)
                masses = masses / totals[:, None]
                gains = jnp.log(scales) + jnp.diff(jnp.log(totals), prepend=0.0)
            # The smoother needs a first row's weights even if it was not observed.
            counts = ~first | seen | ((nudge is not None) & (rows < series.length))
            return masses[-1], (jnp.where(counts, gains + shift, 0.0), masses)

        size = 1 if nodes is None else nodes.line.shape[1]
        return scan_blocks(block, jnp.full(size, 1 / size), series, max(_BLOCK, 512 // size))

    def residuals(
        self, nodes: Nodes, masses: Array, whole: Windows, depth: float
    ) -> Float[Array, " rows"]:
        """Carry the filtered masses onto nodes that cover the `whole` predicted law."""
        series, observation, lamperti = self.series, self.system.observation, self.kernel.lamperti

        def block(rows: Array) -> Array:
            before, size = jnp.maximum(rows - 1, 0), 2 * self.size
            start, _, _, spacing = self._weighted(nodes, before)
            nowhere = jnp.zeros(len(rows), bool)
            over = rule(lamperti, self.walls, at_rows(whole, rows), nowhere, size, depth)
            end, gaps = lamperti.at(over.line), at_rows(series.gaps, rows)
            log_weights = jnp.log(over.widths) + end.log_pace
            steps = self._steps(start, end, log_weights, gaps, spacing, nowhere, 0 * end.u)[0]
            x, (y, _, inputs) = from_line(lamperti.table.ends, over.line)[0], observed(series, rows)
            below = (x < y) * 1.0 if observation is None else observation.given(inputs).cdf(y, x)
            predicted = jax.vmap(self._move)(at_rows(masses, before), *steps)
            return jax.vmap(normal_score)(predicted, below)

        return map_blocks(block, series, _BLOCK)

    def _weighted(self, nodes: Nodes | None, rows: Array) -> tuple[Sites, Array, Array, Array]:
        """Some rows' sites; weights, the observation's density included; log σ; the spacing."""
        observation, lamperti = self.system.observation, self.kernel.lamperti
        y, seen, inputs = observed(self.series, rows)
        ends, nodes = lamperti.table.ends, at_rows(nodes, rows)
        if nodes is None:
            line = jnp.where(seen, to_line(ends, y), lamperti.extent.mean())
            widths, spacing = jnp.ones(()), 0 * y[:, 0]
        elif observation is None:
            line = jnp.where(seen, to_line(ends, y), nodes.line)
            widths, spacing = nodes.widths, nodes.spacing * ~seen[:, 0]
        else:
            observation = observation.given(inputs)
            (line, widths), spacing = nodes.following(observation, y, ends), nodes.spacing
        sites, (x, slope) = lamperti.at(line), from_line(ends, line)
        log_volatility = jnp.log(slope) - sites.log_pace
        log_widths = jnp.log(widths) + sites.log_pace
        if observation is None:
            weights = -log_volatility - np.log(line.shape[1])
        else:
            logs = observation.log_density(jnp.where(seen, y, frozen(x)), x)
            weights = log_widths + jnp.maximum(logs, _IMPOSSIBLE)
        return sites, jnp.where(seen, weights, log_widths), log_volatility, spacing

    def _steps(
        self,
        start: Sites,
        end: Sites,
        log_weights: Array,
        dt: Array,
        spacing: Array,
        first: Array,
        initial: Array,
    ) -> tuple[tuple[Array, _Bridge | None], Array]:
        """The move into each row, weights included, less a factor; and that factor's logarithm."""
        dt = jnp.maximum(dt, 1e-12 * frozen(self.series.dt))
        pair = column(start), jax.tree.map(lambda a: a[:, None], end), dt[:, None, None]
        logs, factor = self._direct(*pair, spacing[:, None, None])
        logs = jnp.where(first[:, None, None], initial[:, None], logs) + log_weights[:, None]
        shift = frozen(logs).max(axis=(1, 2))
        matrices = jnp.exp(logs - shift[:, None, None]) * jnp.where(first[:, None, None], 1, factor)
        if self.chain is None:
            return (matrices, None), shift
        substeps = jnp.floor(frozen(dt / self.substep) + 1e-9) - 2
        taken = ~first & (substeps >= 0)
        rest = jnp.where(taken, (dt - substeps * self.substep) / 2, self.substep)[:, None]
        entry = self.chain.log_entry(self.kernel, start, rest)
        leave = self.chain.log_exit(self.kernel, end, rest) + log_weights[..., None]
        height = frozen(leave).max(axis=(1, 2))
        bridge = _Bridge(taken, jnp.exp(entry), substeps, jnp.exp(leave - height[:, None, None]))
        return (matrices, bridge), jnp.where(taken, height, shift)

    def _direct(self, start: Sites, end: Sites, dt: Array, spacing: Array) -> tuple[Array, Any]:
        """The density, as a logarithm and a factor.

        One that is too narrow for the nodes, as over a very short step, gives way to a wider one
        with the same first nine moments. That integrates smooth functions as the true one does.
        """
        if self.size == 1:
            return self.kernel.log_density(start, end, dt), 1.0
        # The constants are fitted to Kalman's likelihood, at steps up to the squared spacing.
        widened = dt + jnp.maximum(frozen(1.32 * spacing**2 - 1.63 * dt), 0.0)
        residual, correction = self.kernel.step(start, end, dt)
        if not isinstance(self.system.transition, Exact):  # all transitions agree over such a step
            short = self.kernel.short_step(start, end, dt)
            residual, correction = select(widened > dt, short, (residual, correction))
        powers = jnp.stack([((dt / widened - 1) / 2) ** m for m in range(_SHARPENING + 1)])
        square, factor = residual**2 * (1 / widened), 0.0
        # Many steps' sds away the correction means nothing, and must not outgrow the wider law.
        far = (widened > dt) & (residual**2 > _FAR**2 * dt)
        correction = jnp.where(far, jnp.minimum(correction, _FAR + square / 3), correction)
        for coefficient in jnp.tensordot(_SHARPENERS.T[::-1], powers, 1):
            factor = factor * square + coefficient
        return correction - square / 2 - jnp.log(2 * np.pi * widened) / 2, factor

    def _move(self, mass: Array, matrix: Array, bridge: _Bridge | None) -> Array:
        moved = (mass[:, None] * matrix).sum(0)
        if bridge is not None and self.chain is not None:
            along = self.chain.advance((mass[:, None] * bridge.entry).sum(0), bridge.substeps)
            moved = jnp.where(bridge.taken, (bridge.exit * along).sum(1), moved)
        return jnp.maximum(moved, 0.0) + _TINY
