"""The filter on one spectral grid: exact at any step, and fast, while the state stays in range."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..models import Diffusion
from ..numerics.linear import inverse
from ..numerics.quadrature import legendre_rule
from ..numerics.tracing import frozen
from .initial import Initial
from .posterior import Cloud, Posterior, normal_score
from .propagator import Matrix, exponentials, generator
from .span import Chart, state_range
from .track import Errors, Track
from .weights import Observer, gram
from .window import window_rule

_REGULAR_HALVINGS = 7
_IRREGULAR_HALVINGS = 14
_NOISE_DEPTH = 24.0
_WINDOW = 2**15  # rows whose densities are held at once, when smoothing


@dataclasses.dataclass(frozen=True)
class Grid:
    """Densities as polynomials over the whole range of the state.

    The filter forgets, so the series is cut into pieces that run side by side as one matrix
    product, each warmed up on the rows before it.

    Attributes:
        nodes: The number of nodes.
        overlap: The number of rows that each piece warms up on.
        integrated: Whether the noise density is integrated against the polynomials, which
            allows kinks, narrow noise and singular ends, or only read at the nodes.
    """

    nodes: int
    overlap: int
    integrated: bool

    def __str__(self) -> str:
        return f"a grid of {self.nodes} nodes" + ", integrating the noise" * self.integrated

    @property
    def finer(self) -> "Grid":
        return Grid(self.nodes * 4 // 3 // 2 * 2, 2 * self.overlap, self.integrated)

    def log_terms(
        self, model: Diffusion, errors: Errors | None, track: Track, initial: Initial
    ) -> Float[Array, "paths time"]:
        gap = jnp.where(track.observed, track.gaps, 0.0).max()
        return _Chain.of(self, model, errors, track, initial, gap).run(track)[0]

    def posterior(
        self,
        model: Diffusion,
        errors: Errors | None,
        track: Track,
        initial: Initial,
        levels: Float[Array, " levels"],
    ) -> Posterior:
        # Nothing ties the state down after the last observation, so it strays twice as far.
        gap = jnp.maximum(
            track.gaps.max(), 4 * jnp.where(track.observed, 0, track.gaps)[:, -1].max()
        )
        # Tails and gaps matter more here than in the likelihood, and this runs only once.
        layout = Grid(min(2 * self.nodes, 256), 4 * self.overlap, self.integrated)
        chain = _Chain.of(layout, model, errors, track, initial, gap)
        return track.map_windows(lambda rows: chain.laws(rows, levels), _WINDOW, layout.overlap)


def range_depth(nodes: int) -> float:
    """A finer grid also reaches further, so that comparing two of them checks the range too."""
    return 3 + 1.6 * math.sqrt(nodes)


class _Chain(NamedTuple):
    """The model on the grid. A density is held at the nodes, per unit of the chart's coordinate
    and with the walls' singular factor divided out."""

    layout: Grid
    observer: Observer
    opening: Float[Array, " nodes"]
    masses: Float[Array, " nodes"]
    to_density: Matrix
    powers: Float[Array, "halvings nodes nodes"]
    longest: Float[Array, ""]

    @classmethod
    def of(
        cls,
        layout: Grid,
        model: Diffusion,
        errors: Errors | None,
        track: Track,
        initial: Initial,
        gap: Float[Array, ""],
    ) -> "_Chain":
        rule = legendre_rule(layout.nodes)
        still_model, still_errors, still_track, gap = frozen((model, errors, track, gap))
        walls = state_range(
            still_model, still_errors, still_track, initial, range_depth(layout.nodes), gap
        )
        chart = Chart.of(still_model, walls.ends)
        x = chart.to_state(rule.nodes)
        masses, to_density = jnp.asarray(rule.weights), jnp.diag(1 / rule.weights)
        if layout.integrated and walls.touched is not None:
            walls = walls.singular(model)
            products = gram(walls, chart, layout.nodes)
            masses, to_density = products.sum(0), inverse(products)

        opening = jnp.exp(initial.log_density(model, x))
        opening *= chart.slope(rule.nodes) / walls.weight(x)
        reach = None if errors is None else errors.reach(_NOISE_DEPTH)
        longest = jnp.max(track.steps)
        halvings = _REGULAR_HALVINGS if track.is_regular else _IRREGULAR_HALVINGS
        powers = exponentials(longest * generator(model, walls, chart, to_density), halvings)
        observer = Observer(errors, reach, walls, chart)
        return cls(layout, observer, opening, masses, to_density, powers, longest)

    def run(
        self, track: Track, nudge: Float[Array, "paths time nodes"] | None = None
    ) -> tuple[Float[Array, "paths time"], Float[Array, "paths time nodes"]]:
        """Each row's log-density and predicted state. `nudge` is added to the rows' weights."""
        paths, width = track.y.shape
        overlap = self.layout.overlap
        length = math.gcd(width, 4 * overlap * (4 if width > 2**14 else 1))
        if length < 2 * overlap or length == width:
            length, overlap = width, 0
        rows = np.arange(-overlap, length)[:, None] + np.arange(0, width, length)

        def cut(values: Array) -> Array:
            pieces = jnp.moveaxis(values[:, np.maximum(rows, 0)], 0, 1)
            return pieces.reshape(len(rows), -1, *values.shape[2:])

        inside = np.tile(rows >= 0, paths)
        # The initial law holds until the first observation.
        moving = inside & cut(track.observed | track.later)
        steps = None if track.is_regular else jnp.roll(track.steps, -1, axis=1)
        filled = jnp.where(track.observed, track.y, self.observer.walls.ends.mean())
        y, y_sd, steps, nudge = jax.tree.map(cut, (filled, track.y_sd, steps, nudge))
        transition = self.powers[-1] @ self.to_density
        weigh = self.observer.integrated if self.layout.integrated else self.observer.at_nodes

        @jax.checkpoint
        def advance(density: Array, row: tuple) -> tuple[Array, tuple[Array, Array]]:
            y, y_sd, observed, moving, step, nudge = row
            weights = jnp.where(observed[:, None], weigh(y, y_sd, len(self.masses)), self.masses)
            mass = density * (weights if nudge is None else weights + nudge)
            total = mass.sum(axis=1, keepdims=True)
            if step is None:
                moved = (mass / total) @ transition
            else:
                moved = self._diffuse(mass / total, step) @ self.to_density
            term = jnp.log(jnp.where(moving, total[:, 0], 1.0))
            return jnp.where(moving[:, None], moved, density), (term, density)

        start = jnp.tile(self.opening, (inside.shape[1], 1))
        inputs = (y, y_sd, inside & cut(track.observed), moving, steps, nudge)

        def join(pieces: Array) -> Array:
            return jnp.moveaxis(pieces[overlap:], 0, 1).reshape(paths, width, *pieces.shape[2:])

        return jax.tree.map(join, jax.lax.scan(advance, start, inputs)[1])

    def _diffuse(self, mass: Array, step: Array) -> Array:
        """Move each row on by its own step, one binary digit of it at a time."""
        ticks = step / self.longest * 2 ** (len(self.powers) - 1)
        whole = jnp.floor(ticks)
        digits = jnp.floor(whole / 2.0 ** np.arange(len(self.powers))[:, None]) % 2

        def apply(mass: Array, digit_and_power: tuple[Array, Array]) -> tuple[Array, None]:
            digit, power = digit_and_power
            return jnp.where(digit[:, None] > 0, mass @ power, mass), None

        mass += (ticks - whole)[:, None] * (mass @ self.powers[0] - mass)
        return jax.lax.scan(apply, mass, (digits, self.powers))[0]

    def laws(self, track: Track, levels: Array) -> Posterior:
        def total(nudge: Array) -> tuple[Array, Array]:
            terms, predicted = self.run(track, nudge)
            return terms.sum(), predicted

        # The derivative in a row's weights is its state's density given all the other rows.
        cavity, predicted = jax.grad(total, has_aux=True)(
            jnp.zeros((*track.y.shape, len(self.masses)))
        )
        rows = jax.tree.map(
            lambda a: a.reshape(-1, *a.shape[2:]), (track.with_steps, predicted, cavity)
        )
        row_laws = self.laws_between_nodes if self.layout.integrated else self.laws_at_nodes
        laws = jax.lax.map(lambda row: row_laws(*row, levels=levels), rows, batch_size=64)
        return jax.tree.map(lambda a: a.reshape(*track.y.shape, *a.shape[1:]), laws)

    def laws_at_nodes(
        self, row: Track, predicted: Array, cavity: Array, *, levels: Array
    ) -> Posterior:
        errors, _, _, chart = self.observer
        assert errors is not None
        x = chart.to_state(legendre_rule(len(self.masses)).nodes)
        weights = self.observer.at_nodes(row.y, row.y_sd, len(x))
        weights = jnp.where(row.observed, weights, self.masses)
        filtered, smoothed = (Cloud(x, d * weights).summary(levels) for d in (predicted, cavity))
        residual = normal_score(predicted * self.masses, errors.cdf(row.y - x, row.y_sd))
        return Posterior(filtered, smoothed, residual)

    def laws_between_nodes(
        self, row: Track, predicted: Array, cavity: Array, *, levels: Array
    ) -> Posterior:
        """One row's laws, on nodes that resolve its noise density."""
        rule, size = legendre_rule(self.layout.nodes), self.layout.nodes + 64
        errors, _, walls, chart = self.observer

        def masses(density: Array, x: Array, dx: Array) -> Array:
            s = chart.from_state(x)
            return rule.interpolation(s) @ density * walls.weight(x) * dx / chart.slope(s)

        low, high = walls.ends
        y = jnp.where(row.observed, row.y, (low + high) / 2)
        states, widths = window_rule(low, high, y, high - low, False, walls, size)
        if errors is None:
            x, dx, below = jnp.where(row.observed, y, states), widths, (states < y).astype(float)
        else:
            x, dx = self.observer.window(y, row.y_sd, size)
            dx *= jnp.exp(errors.log_density(y - x, row.y_sd))
            x, dx = jnp.where(row.observed, x, states), jnp.where(row.observed, dx, widths)
            sd = errors.sd(row.y_sd)
            states, widths = window_rule(low, high, y, sd, False, walls, size)
            below = errors.cdf(y - states, row.y_sd)
        exact = row.observed & (errors is None)
        filtered, smoothed = (
            Cloud(x, jnp.where(exact, 1.0, masses(density, x, dx))).summary(levels)
            for density in (predicted, cavity)
        )
        return Posterior(filtered, smoothed, normal_score(masses(predicted, states, widths), below))
