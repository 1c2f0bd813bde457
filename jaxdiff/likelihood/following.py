"""The filter on nodes that follow the data: for paths that wander, fine steps and outliers."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from ..models import Diffusion
from ..numerics.tracing import frozen
from ..transitions import Exact, Transition
from .guide import span
from .initial import Initial
from .kernel import Kernel
from .placing import Placer, Rule, widened, window_depth
from .posterior import Cloud, Posterior, Summary, normal_score
from .span import outer_range, touching
from .track import Errors, Track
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
        normal: Whether each row's state, given all the rows, is nearly normal. A few
            Gauss–Hermite nodes then serve, in place of a rule that searches out the mass.
    """

    transition: Transition
    nodes: int
    substeps: int
    closed: bool = False
    normal: bool = False

    def __str__(self) -> str:
        substeps = f", in {self.substeps} sub-steps" * (self.substeps > 1)
        return f"{self.nodes} {'Gauss–Hermite ' * self.normal}nodes that follow the data{substeps}"

    @property
    def finer(self) -> "Following":
        expanded = isinstance(self.transition, Exact) and not self.closed
        # Half steps need twice as many Gauss–Hermite nodes just to keep their accuracy.
        nodes = 2 * self.nodes + 6 if self.normal else self.nodes * 4 // 3 // 2 * 2
        return dataclasses.replace(self, nodes=nodes, substeps=self.substeps * (1 + expanded))

    def log_terms(
        self, model: Diffusion, errors: Errors | None, track: Track, initial: Initial
    ) -> Float[Array, "paths time"]:
        chain, track = _Chain.of(self, model, errors, track, initial)
        placer = chain.placer

        def path(track: Track) -> Array:
            if self.normal:
                return chain.run(track, placer.place_normally(track))[0]
            rule = placer.place(track, placer.guide(track).cavity)
            return chain.run(track, rule)[0]

        return chain.thin(jax.lax.map(path, track))

    def posterior(
        self,
        model: Diffusion,
        errors: Errors | None,
        track: Track,
        initial: Initial,
        levels: Array,
    ) -> Posterior:
        layout = dataclasses.replace(self, nodes=2 * max(self.nodes, 20), normal=False)
        chain, track = _Chain.of(layout, model, errors, track, initial)
        return chain.thin(jax.lax.map(lambda track: chain.posterior(track, levels), track))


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
            still_model, still_errors, still, 2 * window_depth(layout.nodes), 2 * still.gaps.max()
        )
        if model.is_linear:
            layout = dataclasses.replace(layout, substeps=1)
        walls = touching(still_model, ends).singular(model) if layout.closed else Walls(ends)
        track = track.subdivided(layout.substeps)
        size = 512 + 16 * layout.nodes
        kernel = Kernel.of(model, layout.transition, layout.closed, ends, track.steps.max(), size)
        return cls(layout, errors, initial, kernel, walls), track

    @property
    def placer(self) -> Placer:
        return Placer(self.layout.nodes, self.errors, self.kernel.table, self.walls)

    def thin(self, rows: Any) -> Any:
        """Drop the sub-steps."""
        return jax.tree.map(lambda a: a[:, self.layout.substeps - 1 :: self.layout.substeps], rows)

    def run(
        self, track: Track, rule: Rule, marginal: bool = False
    ) -> tuple[Array, Float[Array, "time nodes"]]:
        """Each row's log-density, and the filter's masses, which are `marginal` laws if asked."""
        first = jnp.argmax(track.observed)
        opening = rule.log_weights[first] + self.initial.log_density(
            self.kernel.model, rule.x[first]
        )
        start = jax.nn.softmax(opening)
        # The likelihood sums over both rows, so either may resolve the density between them.
        spacing = rule.spacing
        if spacing is not None:
            spacing = jnp.minimum(jnp.roll(spacing, 1), jnp.inf if marginal else spacing)
        steps = jnp.where(track.later, track.steps, track.steps.max())
        rows = jnp.roll(rule.x, 1, 0), rule.x, rule.log_weights, steps, spacing, track.later
        size = math.gcd(len(track.y), _BLOCK)
        blocks = jax.tree.map(lambda a: a.reshape(-1, size, *a.shape[1:]), rows)
        last = jnp.where(track.observed | marginal, np.arange(len(track.y)), 0).max()

        def skip(mass: Array, _: tuple) -> tuple[Array, tuple[Array, Array]]:
            return mass, (jnp.zeros(size), jnp.zeros((size, len(mass))))

        def unless_padding(mass: Array, inputs: tuple) -> tuple[Array, tuple[Array, Array]]:
            top, rows = inputs
            return jax.lax.cond(top <= last, jax.checkpoint(self._cross), skip, mass, rows)

        inputs = np.arange(0, len(track.y), size), blocks
        gains, masses = jax.lax.scan(unless_padding, start, inputs)[1]

        # What a missing row's window cuts off belongs to the next observation.
        def settle(pending: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            gain, observed = row
            due = jnp.where(observed, pending + gain, 0.0)
            return pending + gain - due, due

        terms = jax.lax.scan(settle, logsumexp(opening), (gains.ravel(), track.observed))[1]
        return terms, masses.reshape(rule.x.shape)

    def _cross(self, mass: Array, rows: tuple) -> tuple[Array, tuple[Array, Array]]:
        """Carry the masses over a block of rows; each row's log-density, and its masses."""
        # With the rows last, the loops over pairs of nodes vectorise however few those are.
        before, x, log_weights, steps, spacing, moving = jax.tree.map(jnp.transpose, rows)
        points = self.kernel.points(jnp.column_stack([before[:, 0], x]))
        start = jax.tree.map(lambda values: values[:, None, :-1], points)
        end = jax.tree.map(lambda values: values[:, 1:], points)
        log_matrices, factor = self.kernel(start, end, steps, spacing)
        log_matrices = log_matrices + log_weights
        shift = frozen(log_matrices).max(axis=(0, 1))
        matrices = jnp.exp(log_matrices - shift) * factor

        # Only a frozen scale is taken out here, so the loop has few derivatives to carry.
        def advance(mass: Array, row: Array) -> tuple[Array, tuple[Array, Array]]:
            moved = jnp.where(moving[row], (mass[:, None] * matrices[..., row]).sum(0), mass)
            scale = frozen(jnp.abs(moved).sum()) + _TINY
            return moved / scale, (moved / scale, scale)

        masses, scales = jax.lax.scan(advance, mass, jnp.arange(len(moving)))[1]
        totals = jnp.maximum(masses.sum(1), 1e-6)
        gains = jnp.log(scales) + jnp.diff(jnp.log(totals), prepend=0.0)
        gains += jnp.where(moving, shift, 0.0)
        masses /= totals[:, None]
        return masses[-1], (gains, masses)

    def posterior(self, track: Track, levels: Array) -> Posterior:
        laws = self.placer.guide(track)

        def summary(x: Array, masses: Array) -> Summary:
            return jax.vmap(lambda cloud: cloud.summary(levels))(Cloud(x, masses))

        # The derivative in a node's log-weight is its probability given every row.
        wide = self.placer.place(track, laws.cavity)
        smoothed = jax.grad(lambda w: self.run(track, wide._replace(log_weights=w))[0].sum())(
            wide.log_weights
        )
        rule = self.placer.place(track, laws.predicted)
        filtered = self.run(track, rule, marginal=True)[1]
        rows = jnp.arange(len(track.y))
        # From the last observation on, the two laws are the same.
        settled = rows >= jnp.where(track.observed, rows, 0).max()
        smoothed_x = jnp.where(settled[:, None], rule.x, wide.x)
        smoothed = jnp.where(settled[:, None], filtered, smoothed)

        low, high = widened(span(self.kernel.table, laws.predicted, 30.0), self.walls.ends)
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
            start, end = self.kernel.points(before[:, None]), self.kernel.points(x)
            log_matrix, factor = self.kernel(start, end, row.steps, spacing)
            predicted = mass @ (jnp.exp(log_matrix - log_matrix.max()) * factor)
            below = x < row.y if self.errors is None else self.errors.cdf(row.y - x, row.y_sd)
            return normal_score(predicted * dx, below.astype(float))

        before = jax.tree.map(lambda a: jnp.roll(a, 1, axis=0), (rule.x, filtered, rule.spacing))
        inputs = (track._replace(y=y), *before, low, high)
        residuals = jax.lax.map(residual, inputs, batch_size=_BLOCK)
        return Posterior(summary(rule.x, filtered), summary(smoothed_x, smoothed), residuals)
