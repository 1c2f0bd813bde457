"""The likelihood without noise: a product of transition densities."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..models import Diffusion
from ..numerics.tracing import frozen
from ..transitions import Transition
from ..transitions.short_time import Table
from .following import Following
from .initial import Initial
from .kernel import Points, pointwise_density
from .posterior import Posterior
from .span import outer_range
from .track import Track

_TABLE = 1024
_DEPTH = 25.0


@dataclasses.dataclass(frozen=True)
class Direct:
    """The density of each step from one observation to the next.

    Attributes:
        transition: Where that density comes from.
        expanded: Whether it is the short-time expansion, which sub-steps must check.
    """

    transition: Transition
    expanded: bool

    def __str__(self) -> str:
        return f"none; {type(self.transition).__name__} transition densities"

    @property
    def finer(self) -> Following | None:
        return Following(self.transition, 16, 2) if self.expanded else None

    def log_terms(
        self, model: Diffusion, errors: None, track: Track, initial: Initial
    ) -> Float[Array, "paths time"]:
        moved = track.moved
        longest = jnp.where(moved, track.gaps, 0.0).max()
        ends = outer_range(frozen(model), None, frozen(track), _DEPTH, frozen(longest))
        table = Table.of(model, ends, _TABLE)
        log_density = pointwise_density(model, self.transition, ends, longest)
        # Rows with no step get a harmless one, so that their gradients stay finite.
        harmless = jnp.where(track.observed, track.y, -jnp.inf).max()
        start, end = (jnp.where(moved, y, harmless) for y in (track.previous_y, track.y))
        rows = jax.tree.map(jnp.ravel, (start, end, jnp.where(moved, track.gaps, longest)))

        @jax.checkpoint
        def step(row: tuple[Array, Array, Array]) -> Array:
            start, end, dt = row
            return log_density(Points(start, table.at(start)), Points(end, table.at(end)), dt)

        steps = jax.lax.map(step, rows, batch_size=2048).reshape(moved.shape)
        opening = jnp.where(track.observed.any(1), track.previous_y[:, 0], harmless)
        first = initial.log_density(model, opening[:, None])
        return jnp.where(moved, steps, jnp.where(track.observed, first, 0.0))

    def posterior(
        self, model: Diffusion, errors: None, track: Track, initial: Initial, levels: Array
    ) -> Posterior:
        layout = Following(self.transition, 16, 1, closed=not self.expanded)
        return layout.posterior(model, errors, track, initial, levels)
