"""The likelihood without noise: a product of transition densities."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..models import Diffusion
from ..numerics.special import exprel
from ..numerics.tracing import frozen
from ..transitions import Transition
from ..transitions.short_time import Table
from .following import Following
from .initial import Initial
from .kernel import Points, pointwise_density
from .posterior import Posterior, Summary, normal_score
from .span import outer_range, touching
from .track import Track
from .window import window_rule

_TABLE = 1024
_DEPTH = 60.0

# A function of a step's start, end and duration.
Step = Callable[[Array, Array, Array], Array]


@dataclasses.dataclass(frozen=True)
class Direct:
    """The density of each step from one observation to the next.

    Attributes:
        transition: Where that density comes from.
        expanded: Whether it is the short-time expansion, which sub-steps must check.
        complete: Whether no row is missing, so that every state is known.
    """

    transition: Transition
    expanded: bool
    complete: bool

    def __str__(self) -> str:
        return f"none needed: {type(self.transition).__name__} transition densities"

    @property
    def finer(self) -> Following | None:
        return Following(self.transition, 16, 2) if self.expanded else None

    def log_terms(
        self, model: Diffusion, errors: None, track: Track, initial: Initial
    ) -> Float[Array, "paths time"]:
        _, _, log_density = self._density(model, track)
        steps = _map_steps(jax.checkpoint(log_density), track, 2048)
        opening = jnp.where(track.observed.any(1), track.previous_y[:, 0], _harmless(track))
        first = initial.log_density(model, opening[:, None])
        return jnp.where(track.moved, steps, jnp.where(track.observed, first, 0.0))

    def posterior(
        self, model: Diffusion, errors: None, track: Track, initial: Initial, levels: Array
    ) -> Posterior:
        if not self.complete:
            layout = Following(self.transition, 16, 1, closed=not self.expanded)
            return layout.posterior(model, errors, track, initial, levels)
        table, ends, log_density = self._density(model, track)
        walls = touching(model, ends).singular(model)

        def residual(start: Array, end: Array, dt: Array) -> Array:
            site = table.at(start)
            decay = jnp.minimum(site.drift_slope * dt, 0.0)
            centre = site.lamperti + site.drift * dt * exprel(decay)
            sd = jnp.sqrt(dt * exprel(decay / 4))
            seen = table.at(end).lamperti
            bounds = (
                jnp.minimum(centre - 8 * sd, seen - sd),
                jnp.maximum(centre + 8 * sd, seen + sd),
            )
            reached = table.state(jnp.stack(bounds))
            low, high = jnp.where(jnp.isclose(reached, ends, 1e-9, 0), walls.ends, reached)
            x, dx = window_rule(low, high, end, high - low, False, walls, 64)
            return normal_score(jnp.exp(log_density(start, x, dt)) * dx, (x < end).astype(float))

        known = Summary(track.y, 0 * track.y, track.y[..., None] + 0 * levels)
        return Posterior(known, known, _map_steps(residual, track, 256))

    def _density(self, model: Diffusion, track: Track) -> tuple[Table, Array, Step]:
        longest = jnp.where(track.moved, track.gaps, 0.0).max()
        ends = outer_range(frozen(model), None, frozen(track), _DEPTH, frozen(longest))
        table = Table.of(model, ends, _TABLE)
        between = pointwise_density(model, self.transition, ends, longest)

        def log_density(start: Array, end: Array, dt: Array) -> Array:
            return between(Points(start, table.at(start)), Points(end, table.at(end)), dt)

        return table, ends, log_density


def _harmless(track: Track) -> Float[Array, ""]:
    """A state for rows that have none, so that their gradients stay finite."""
    return jnp.where(track.observed, track.y, -jnp.inf).max()


def _map_steps(function: Step, track: Track, batch_size: int) -> Float[Array, "paths time"]:
    start, end = (jnp.where(track.moved, y, _harmless(track)) for y in (track.previous_y, track.y))
    dt = jnp.where(track.moved, track.gaps, jnp.where(track.moved, track.gaps, 0.0).max())
    rows = start.ravel(), end.ravel(), dt.ravel()
    return jax.lax.map(lambda row: function(*row), rows, batch_size=batch_size).reshape(dt.shape)
