"""The point-mass filter on one lattice: fast at any step, while the lattice resolves the noise."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..models.domain import from_line
from ..numerics.stages import Stage
from ..numerics.tracing import frozen, is_traced
from ..observations.base import Observation
from ..series import Series
from ..transitions.chain import MarkovChain
from ..transitions.lamperti import Walls
from .base import Filter, StateSpace, at_rows, map_blocks, observed
from .dynamics import Dynamics, chained, transformed
from .initial import log_initial
from .layout import Layout
from .posterior import PointMasses, Posterior, normal_score

_BLOCK = 2048
_SHORT = 256  # rows up to which a series repays programs of its own, on all but the least lattice
_TINY = 1e-300


@dataclasses.dataclass(frozen=True)
class PointMass(Filter):
    """A hidden Markov model whose states are the lattice's nodes.

    The filter forgets, so the series is cut into lanes that run side by side as one matrix product,
    each warmed up on the rows before it. Each term is a density given a part of the past, so
    together they are a proper likelihood at any size.
    """

    nodes: int
    walls: Walls = (False, False)
    parts = 1
    spare = 0  # sub-steps that are not taken on the lattice

    def __str__(self) -> str:
        return f"point masses on {self.nodes} nodes"

    @property
    def lattice(self) -> int:
        return self.nodes

    @property
    def cells(self) -> int:
        return 256 if self.nodes <= 128 else 512

    @property
    def depth(self) -> float:
        """A finer lattice also reaches further, so that comparing two checks the range too."""
        return 3 + 1.6 * math.sqrt(self.nodes)

    @property
    def cost(self) -> float:
        return self.nodes**2

    def doubled(self) -> Self:
        return self._replace(nodes=2 * self.nodes)

    for_states = doubled

    def arrange(self, series: Series) -> Series:
        is_short = not is_traced(series) and series.length.max() <= _SHORT
        return series.trimmed(_SHORT) if is_short and self.nodes > 32 else series

    def lighter(self) -> Self | None:
        return self._replace(nodes=max(self.nodes // 2, 32)) if self.nodes > 32 else None

    def stages(self, series: Series, layout: Layout, stationary: Array) -> list[Stage]:
        lattice = layout.lattice
        return [
            Stage(transformed, (self.walls, lattice.substep, stationary)),
            Stage(chained, (lattice, series.steps is None)),
        ]

    def essentials(self, dynamics: Dynamics, layout: Layout) -> tuple[Filter, Dynamics, Layout]:
        return PointMass(self.nodes), dynamics.without_expansion(), layout

    def log_terms(
        self, system: StateSpace, series: Series, layout: Layout, placed: None
    ) -> Float[Array, " rows"]:
        hidden = _HiddenMarkov.of(system, series, layout)
        return map_blocks(lambda rows: hidden.run(rows)[0], series, _BLOCK)

    def posterior(
        self, system: StateSpace, series: Series, layout: Layout, levels: Array
    ) -> Posterior:
        hidden = _HiddenMarkov.of(system, series, layout)

        def block(rows: Array) -> Posterior:
            predicted, later = hidden.run(rows)[1], hidden.run(rows[::-1], backwards=True)[1][::-1]
            filtered = predicted * hidden.likelihoods(rows)[0]
            y, _, inputs = observed(series, rows)
            below = hidden.observation.given(inputs).cdf(y, hidden.x)
            laws = jax.vmap(lambda masses: PointMasses(hidden.x, masses).marginals(levels))
            return Posterior(
                laws(filtered), laws(filtered * later), jax.vmap(normal_score)(predicted, below)
            )

        return map_blocks(block, series, _BLOCK)


class _HiddenMarkov(NamedTuple):
    series: Series
    observation: Observation
    x: Float[Array, " nodes"]
    spacing: Float[Array, " nodes"]
    initial: Float[Array, " nodes"]
    chain: MarkovChain
    substep: Float[Array, ""]

    @classmethod
    def of(cls, system: StateSpace, series: Series, layout: Layout) -> Self:
        lamperti, normaliser, chain = system.dynamics
        x, slope = from_line(lamperti.table.ends, layout.lattice.line)
        log_volatility = jnp.log(slope) - chain.sites.log_pace
        logs = log_initial(chain.sites, log_volatility, normaliser, system.stationary)
        initial = jnp.exp(logs + chain.log_widths)
        initial /= jnp.where(system.stationary, jnp.maximum(initial.sum(), 1.0), 1.0)
        assert system.observation is not None
        spacing, substep = slope * layout.lattice.widths, layout.lattice.substep
        return cls(series, system.observation, x, spacing, initial, chain, substep)

    def likelihoods(self, rows: Array) -> tuple[Float[Array, "*rows nodes"], Float[Array, "*rows"]]:
        """Each observation's density at each node, less a factor, and that factor's logarithm."""
        y, seen, inputs = observed(self.series, rows)
        y = jnp.where(seen, y, self.x[0])
        logs = self.observation.given(inputs).log_weight(y, self.x, self.spacing)
        logs = jnp.where(seen, logs, 0.0)
        shift = frozen(logs).max(-1)
        return jnp.exp(logs - shift[..., None]), shift

    def run(self, rows: Array, backwards: bool = False) -> tuple[Array, ...]:
        """Each row's log-density and predicted masses; `backwards`, later rows' likelihood."""
        series, sign, overlap = self.series, -1 if backwards else 1, len(self.x) // 2
        length = math.gcd(len(rows), 1 << (4 * overlap - 1).bit_length())
        overlap *= length < len(series.y)
        lanes = jnp.asarray(rows)[::length] + sign * np.arange(-overlap, length)[:, None]
        # A step belongs to the later of its two rows.
        fresh, gaps = at_rows((series.first, series.gaps), lanes + backwards)
        fresh |= lanes + backwards >= series.length
        start, move = jnp.ones_like(self.x) if backwards else self.initial, self._mover(backwards)

        def advance(masses: Array, row: tuple) -> tuple[Array, tuple[Array, Array]]:
            weights, fresh, gaps = row
            predicted = jnp.where(fresh[:, None], start, move(masses, gaps))
            total = (predicted * weights).sum(axis=1, keepdims=True) + _TINY
            return predicted * weights / total, (total[:, 0], predicted)

        weights, shift = self.likelihoods(lanes)
        even = jnp.full(weights.shape[1:], 1 / len(self.x))
        totals, predicted = jax.lax.scan(advance, even, (weights, fresh, gaps))[1]
        terms = jnp.where(at_rows(series.mask, lanes), jnp.log(totals) + shift, 0.0)
        return tuple(jax.lax.collapse(a[overlap:].swapaxes(0, 1), 0, 2) for a in (terms, predicted))

    def _mover(self, backwards: bool) -> Callable[[Array, Array], Any]:
        chain = self.chain._replace(powers=self.chain.powers.mT) if backwards else self.chain

        def move(masses: Array, gaps: Array) -> Array:
            whole, part = jnp.divmod(gaps / self.substep, 1.0)
            if self.series.steps is not None:  # a part of a sub-step is that chance of a whole one
                masses += part[:, None] * (masses @ chain.powers[0] - masses)
            return chain.advance(masses, whole)

        return move
