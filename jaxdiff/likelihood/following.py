"""The filter on nodes that follow the data: for paths that wander, fine steps and outliers."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from ..models import Diffusion
from ..numerics.tracing import frozen
from ..transitions import Exact, Transition
from .guide import Guide, guide, span, windows
from .initial import Initial
from .kalman import Normal
from .kernel import Kernel, Points
from .posterior import Cloud, Posterior, Summary, normal_score
from .span import outer_range, touching
from .track import Errors, Track, column
from .window import Walls, window_rule

_BLOCK = 64  # rows whose transition matrices are built at once
_TINY = 1e-200


@dataclasses.dataclass(frozen=True)
class Following:
    """Each row has nodes of its own, placed by a Gaussian smoother.

    Attributes:
        transition: Where the density between nodes comes from.
        nodes: The number of nodes in each row.
        substeps: The number of short steps that each step is cut into.
        closed: Whether to use the model's closed form in place of the short-time expansion.
    """

    transition: Transition
    nodes: int
    substeps: int
    closed: bool = False

    def __str__(self) -> str:
        substeps = f", in {self.substeps} sub-steps" * (self.substeps > 1)
        return f"{self.nodes} nodes that follow the data{substeps}"

    @property
    def finer(self) -> "Following":
        expanded = isinstance(self.transition, Exact) and not self.closed
        nodes, substeps = self.nodes * 4 // 3 // 2 * 2, self.substeps * (1 + expanded)
        return dataclasses.replace(self, nodes=nodes, substeps=substeps)

    def log_terms(
        self, model: Diffusion, errors: Errors | None, track: Track, initial: Initial
    ) -> Float[Array, "paths time"]:
        chain, track = _Chain.of(self, model, errors, track, initial)

        def path(track: Track) -> Array:
            return chain.run(track, chain.place(track, chain.guide(track).cavity))[0]

        return chain.thin(jax.lax.map(path, track))

    def posterior(
        self,
        model: Diffusion,
        errors: Errors | None,
        track: Track,
        initial: Initial,
        levels: Array,
    ) -> Posterior:
        layout = dataclasses.replace(self, nodes=2 * self.nodes)
        chain, track = _Chain.of(layout, model, errors, track, initial)
        return chain.thin(jax.lax.map(lambda track: chain.posterior(track, levels), track))


class _Rule(NamedTuple):
    """Each row's nodes; their weights, noise density included; and their spacing in U."""

    x: Float[Array, "time nodes"]
    log_weights: Float[Array, "time nodes"]
    spacing: Float[Array, " time"]


class _Chain(NamedTuple):
    """What all paths share."""

    layout: Following
    errors: Errors | None
    initial: Initial
    kernel: Kernel
    walls: Walls

    @classmethod
    def of(
        cls,
        layout: Following,
        model: Diffusion,
        errors: Errors | None,
        track: Track,
        initial: Initial,
    ) -> tuple["_Chain", Track]:
        """The chain, and the track with its sub-steps as rows that were not observed."""
        still_model, still_errors, still = frozen((model, errors, track))
        ends = outer_range(
            still_model, still_errors, still, 2 * _depth(layout), 2 * still.gaps.max()
        )
        if model.is_linear:
            layout = dataclasses.replace(layout, substeps=1)
        walls = touching(still_model, ends).singular(model) if layout.closed else Walls(ends)
        track = track.subdivided(layout.substeps)
        size = 512 + 16 * layout.nodes
        kernel = Kernel.of(model, layout.transition, layout.closed, ends, track.steps.max(), size)
        return cls(layout, errors, initial, kernel, walls), track

    def thin(self, rows: Any) -> Any:
        """Drop the sub-steps."""
        return jax.tree.map(lambda a: a[:, self.layout.substeps - 1 :: self.layout.substeps], rows)

    def guide(self, track: Track) -> Guide:
        return guide(*frozen((self.kernel.table, self.errors, track, self.walls.ends)))

    def place(self, track: Track, law: Normal) -> _Rule:
        """Nodes for the product of `law` and each row's noise density."""
        rule = _map_blocks(jax.checkpoint(lambda rows: self._rule(*rows)), (track, law))
        return _Rule(*rule)

    def _rule(self, track: Track, law: Normal) -> tuple[Array, Array, Array]:
        table, seen = frozen(self.kernel.table), track.observed[:, None]
        if self.errors is None:
            low, high = _widened(span(table, law, _depth(self.layout)), self.walls.ends)
            plain = self._inside(low, high)
            x, dx = window_rule(low, high, low, high - low, plain, self.walls, self.layout.nodes)
            log_weights = jnp.where(seen, -np.log(self.layout.nodes), jnp.log(dx))
            x, dx = jnp.where(seen, track.y[:, None], x), jnp.where(seen, 0.0, dx)
        else:
            x, dx = self._noisy_nodes(self.errors, track, law)
            error = jnp.where(seen, track.y[:, None] - x, 0.0)
            noise = jnp.maximum(self.errors.log_density(error, column(track.y_sd)), -1e6)
            log_weights = jnp.log(dx) + jnp.where(seen, noise, 0.0)

        site, widths, weights = frozen((table.at(x), dx, log_weights))
        distances = (site.lamperti - law.mean[:, None]) ** 2 * law.precision[:, None]
        masses = jax.nn.softmax(weights - distances / 2, axis=1)
        spacing = jnp.sqrt((masses * (widths / jnp.exp(site.log_volatility)) ** 2).sum(1))
        return x, log_weights, spacing

    def _noisy_nodes(self, errors: Errors, track: Track, law: Normal) -> tuple[Array, Array]:
        table, still_errors, still = frozen((self.kernel.table, errors, track))
        ends, depth = self.walls.ends, _depth(self.layout)
        if not errors.is_smooth:  # the guide is only roughly right
            law = law._replace(precision=0.75 * law.precision)
        found = _widened(windows(table, still_errors, still, law, ends, depth), ends)
        # Ends that the noise sets move with it, so that its level may go to zero smoothly.
        sd = errors.sd(track.y_sd)
        offsets = (found - still.y) / frozen(sd)
        at_support = jnp.abs(offsets + errors.reach(700.0)[::-1, None]) < 1e-6
        narrow = jnp.diff(table.at(found).lamperti, axis=0) ** 2 * law.precision < 4 * depth
        inside = self._inside(*found)
        tied = track.observed & (at_support | (narrow & inside))
        low, high = jnp.where(tied, track.y + sd * offsets, found)
        plain = inside & (errors.is_smooth | ~track.observed)
        y, sd = jnp.where(track.observed, track.y, low), jnp.where(track.observed, sd, high - low)
        return window_rule(low, high, y, sd, plain, self.walls, self.layout.nodes)

    def _inside(self, low: Array, high: Array) -> Array:
        margin = 1e-3 * (high - low)
        return (low - margin > self.walls.ends[0]) & (high + margin < self.walls.ends[1])

    def run(
        self, track: Track, rule: _Rule, marginal: bool = False
    ) -> tuple[Array, Float[Array, "time nodes"]]:
        """Each row's log-density, and the filter's masses, which are `marginal` laws if asked."""
        first = jnp.argmax(track.observed)
        opening = rule.log_weights[first] + self.initial.log_density(
            self.kernel.model, rule.x[first]
        )
        start = jax.nn.softmax(opening)
        # The likelihood sums over both rows, so either may resolve the density between them.
        spacing = jnp.roll(rule.spacing, 1)
        spacing = spacing if marginal else jnp.minimum(spacing, rule.spacing)
        moving = track.later
        steps = jnp.where(moving, track.steps, track.steps.max())

        def advance(carry: tuple[Array, Array], row: tuple) -> tuple[tuple, tuple[Array, Array]]:
            (mass, pending), (matrix, shift, moving, observed) = carry, row
            moved = (mass[:, None] * matrix).sum(0)
            total = jnp.maximum(moved.sum(), _TINY + 1e-6 * jnp.abs(moved).sum())
            mass = jnp.where(moving, moved / total, mass)
            # What a missing row's window cuts off belongs to the next observation.
            pending += jnp.where(moving, shift + jnp.log(total), 0.0)
            return (mass, jnp.where(observed, 0.0, pending)), (
                jnp.where(observed, pending, 0),
                mass,
            )

        @jax.checkpoint
        def block(carry: Any, rows: tuple) -> tuple[Any, tuple[Array, Array]]:
            before, x, log_weights, steps, spacing, moving, observed = rows
            log_matrix, factor = self._between(before, x, steps, spacing)
            log_matrix += log_weights[:, None, :]
            shift = frozen(log_matrix).max(axis=(1, 2))
            matrices = jnp.exp(log_matrix - shift[:, None, None]) * factor
            return jax.lax.scan(advance, carry, (matrices, shift, moving, observed))

        rows = (
            jnp.roll(rule.x, 1, 0),
            rule.x,
            rule.log_weights,
            steps,
            spacing,
            moving,
            track.observed,
        )
        size = math.gcd(len(track.y), _BLOCK)
        blocks = jax.tree.map(lambda a: a.reshape(-1, size, *a.shape[1:]), rows)
        terms, masses = jax.lax.scan(block, (start, logsumexp(opening)), blocks)[1]
        return terms.ravel(), masses.reshape(rule.x.shape)

    def _between(
        self, before: Array, x: Array, steps: Array, spacing: Array
    ) -> tuple[Array, Array]:
        """The density from each node of the rows `before` to each node of the next."""
        start: Points = self.kernel.points(before[..., :, None])
        end: Points = self.kernel.points(x[..., None, :])
        return self.kernel(start, end, steps[..., None, None], spacing[..., None, None])

    def posterior(self, track: Track, levels: Array) -> Posterior:
        laws = self.guide(track)

        def summary(x: Array, masses: Array) -> Summary:
            return jax.vmap(lambda cloud: cloud.summary(levels))(Cloud(x, masses))

        # The derivative in a node's log-weight is its probability given every row.
        wide = self.place(track, laws.cavity)
        smoothed = jax.grad(lambda w: self.run(track, wide._replace(log_weights=w))[0].sum())(
            wide.log_weights
        )
        rule = self.place(track, laws.predicted)
        filtered = self.run(track, rule, marginal=True)[1]
        rows = jnp.arange(len(track.y))
        # From the last observation on, the two laws are the same.
        settled = rows >= jnp.where(track.observed, rows, 0).max()
        smoothed_x = jnp.where(settled[:, None], rule.x, wide.x)
        smoothed = jnp.where(settled[:, None], filtered, smoothed)

        low, high = _widened(span(self.kernel.table, laws.predicted, 30.0), self.walls.ends)
        y = jnp.where(track.observed, track.y, low)
        margin = (high - low) / 8  # keeps an outlier's tail in view
        low, high = jnp.clip(
            jnp.stack([jnp.minimum(low, y - margin), jnp.maximum(high, y + margin)]),
            *self.walls.ends,
        )

        def residual(inputs: tuple) -> Array:
            row, before, mass, spacing, low, high = inputs
            sd = high - low if self.errors is None else self.errors.sd(row.y_sd)
            x, dx = window_rule(low, high, row.y, sd, False, self.walls, 2 * self.layout.nodes)
            log_matrix, factor = self._between(before, x, row.steps, spacing)
            predicted = mass @ (jnp.exp(log_matrix - log_matrix.max()) * factor)
            below = x < row.y if self.errors is None else self.errors.cdf(row.y - x, row.y_sd)
            return normal_score(predicted * dx, below.astype(float))

        before = jax.tree.map(lambda a: jnp.roll(a, 1, axis=0), (rule.x, filtered, rule.spacing))
        inputs = (track._replace(y=y), *before, low, high)
        residuals = jax.lax.map(residual, inputs, batch_size=_BLOCK)
        return Posterior(summary(rule.x, filtered), summary(smoothed_x, smoothed), residuals)


def _map_blocks(function: Callable[[Any], Any], rows: Any) -> Any:
    """Apply a function of many rows to a few at a time, to bound its memory."""
    size = math.gcd(len(jax.tree.leaves(rows)[0]), 4 * _BLOCK)
    blocks = jax.tree.map(lambda a: a.reshape(-1, size, *a.shape[1:]), rows)
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), jax.lax.map(function, blocks))


def _depth(layout: Following) -> float:
    """More nodes also reach further, so that comparing two layouts checks the windows too."""
    return 11 + 1.8 * math.sqrt(layout.nodes)


def _widened(bounds: Float[Array, "2 time"], ends: Array) -> Float[Array, "2 time"]:
    """Windows that a wall squeezed to nothing get a sliver of width back."""
    sliver = 1e-9 * (ends[1] - ends[0])
    return jnp.stack(
        [jnp.minimum(bounds[0], ends[1] - sliver), jnp.maximum(bounds[1], ends[0] + sliver)]
    )
