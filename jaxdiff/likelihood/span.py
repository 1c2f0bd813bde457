"""The range of states that a series can have visited, and a coordinate that suits it."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..models import Diffusion
from .initial import Initial
from .track import Errors, Track, column
from .window import Pair, Walls

_MESH = 96
_FURTHEST = 12.0  # noise sds by which the state can lie beyond every observation
_INSET = 1e-6  # of the range: how near an end of the domain the model is evaluated
_SIDES = np.array([-1.0, 1.0])


class Chart(NamedTuple):
    """A map from (-1, 1) onto a range: linear, or Box–Cox where σ grows like the state."""

    ends: Pair
    origin: Float[Array, ""] | None = None
    power: Float[Array, ""] | None = None

    @classmethod
    def of(cls, model: Diffusion, ends: Pair) -> Self:
        support = model.support
        if support.low is None or support.high is not None:
            return cls(ends)
        # Legendre nodes already crowd at the ends as much as σ ∝ √x asks for.
        inner = support.clip(ends, _INSET * (ends[1] - ends[0]))
        rises = jnp.diff(jnp.log(jnp.stack([model.volatility_at(inner), inner - support.low])))
        elasticity = rises[0, 0] / rises[1, 0]
        power = jnp.where(ends[0] > support.low, jnp.clip(2 - 2 * elasticity, 0.05, 1.0), 1.0)
        return cls(ends, jnp.asarray(support.low), power)

    def to_state(self, s: ArrayLike) -> Float[Array, "..."]:
        low, high = self._warp(self.ends)
        warped = low + (high - low) * (jnp.asarray(s) + 1) / 2
        return warped if self.power is None else self.origin + warped ** (1 / self.power)

    def from_state(self, x: Array) -> Float[Array, "..."]:
        low, high = self._warp(self.ends)
        return 2 * (self._warp(x) - low) / (high - low) - 1

    def slope(self, s: ArrayLike) -> Float[Array, "..."]:
        """dx/ds."""
        s = jnp.asarray(s)
        return jax.jvp(self.to_state, (s,), (jnp.ones_like(s),))[1]

    def _warp(self, x: Array) -> Array:
        if self.power is None or self.origin is None:
            return x
        return jnp.maximum(x - self.origin, 1e-200) ** self.power


def outer_range(
    model: Diffusion, errors: Errors | None, track: Track, depth: float, gap: Array
) -> Pair:
    """A generous range: the observations, as far as the noise reaches, and a bridge beyond."""
    sides = _SIDES[:, None, None]
    outward = sides * track.y
    if errors is not None:
        reach = jnp.abs(errors.reach(depth))[::-1, None, None]
        # Under heavy-tailed noise, a lone extreme says nothing of the state.
        outward = jnp.where(
            reach > 2 * depth, jnp.minimum(outward, sides * track.previous_y), outward
        )
        outward += jnp.minimum(reach, _FURTHEST) * errors.sd(track.y_sd)
    ends = _SIDES * jnp.where(track.observed, outward, -jnp.inf).max((1, 2))
    support = model.support
    width = ends[1] - ends[0]
    ends = support.clip(ends, _INSET * width)
    stride = jnp.sqrt(depth * gap / 2) / 8

    def walk(_: int, x: Array) -> Array:
        move = jnp.minimum(stride * model.volatility_at(x), 4 * width)
        return support.clip(x + _SIDES * move, _INSET * width)

    return jax.lax.fori_loop(0, 8, walk, ends)


def state_range(
    model: Diffusion,
    errors: Errors | None,
    track: Track,
    initial: Initial,
    depth: float,
    gap: Float[Array, ""],
) -> Walls:
    """The range outside which the state's log-probability falls by `depth`.

    The extreme observations say where the state was; a Brownian bridge over the longest `gap`
    says how far it strayed in between; and the drift limits both, through the speed measure.
    Only a first state with a flat law is free of that limit.
    """
    outer = outer_range(model, errors, track, depth, gap)
    reach = 0.0 if track.y_sd is None else 4 * track.y_sd
    # Axes: all rows or first rows, then the low side or the high.
    candidates = jnp.stack([track.observed, track.observed & ~track.later])[:, None]
    outward = jnp.where(candidates, _SIDES[:, None, None] * track.y + reach, -jnp.inf)
    rows = outward.reshape(2, 2, -1).argmax(axis=-1)
    extremes = track.y.ravel()[rows, None]
    y_sd = None if track.y_sd is None else column(track.y_sd.ravel()[rows])
    limited = jnp.array([True, initial.stationary])[:, None, None]

    def zoom(_: int, ends: Pair) -> Pair:
        edges = Chart.of(model, ends).to_state(np.linspace(-1, 1, _MESH + 1))
        x, dx = (edges[1:] + edges[:-1]) / 2, jnp.diff(edges)
        volatility = model.volatility_at(x)
        rises = jnp.stack([dx / volatility, 2 * model.drift_at(x) * dx / volatility**2])
        lamperti, exponent = jnp.cumsum(rises, axis=1) - rises / 2
        speed = exponent - 2 * jnp.log(volatility)
        # Measured to each cell's nearest edge, so that narrow noise cannot slip between nodes.
        error = extremes - jnp.clip(extremes, edges[:-1], edges[1:])
        if errors is None:
            seen = jnp.where(jnp.abs(error) <= jnp.abs(error).min(-1)[..., None], 0.0, -jnp.inf)
        else:
            seen = errors.log_density(error, y_sd)
        at_rows = jnp.where(limited, speed, 0.0) + jnp.maximum(seen, -1e8)
        at_rows = (at_rows - at_rows.max(axis=-1, keepdims=True)).max(axis=0)
        straying = jnp.maximum(
            2 * (lamperti - lamperti[:, None]) ** 2 / gap, speed[:, None] - speed
        )
        return _crossings(x, (straying - at_rows[:, :, None]).min(axis=1), depth, ends)

    return touching(model, jax.lax.fori_loop(0, 2, zoom, outer))


def touching(model: Diffusion, ends: Pair) -> Walls:
    """Move each end onto the domain's, if it is near and the state can get there."""
    support = model.support
    if support.is_line:
        return Walls(ends)
    width = ends[1] - ends[0]
    near = jnp.abs(ends - support.ends) < 0.01 * width
    boundary = jnp.where(near, support.ends, ends)
    closer, further = (model.volatility_at(boundary - _SIDES * width * d) for d in (1e-6, 1e-4))
    touched = near & (jnp.log(further / closer) < 0.6 * np.log(100))
    return Walls(jnp.where(touched, boundary, ends), touched)


def _crossings(x: Array, cost: Float[Array, "2 mesh"], depth: float, ends: Pair) -> Pair:
    """Where each side's `cost`, coming inwards, first falls below `depth`; continuously so."""
    # The margin runs out between a node and its outer neighbour, or at the end itself.
    outer_x = jnp.stack([jnp.append(ends[0], x[:-1]), jnp.append(x[1:], ends[1])])
    outer_cost = jnp.stack([jnp.append(depth, cost[0, :-1]), jnp.append(cost[1, 1:], depth)])
    share = (depth - cost) / (jnp.clip(outer_cost, depth, depth + 1) - cost)
    reached = jnp.where(cost < depth, _SIDES[:, None] * (x + share * (outer_x - x)), -jnp.inf)
    return jnp.where((cost < depth).any(1), _SIDES * reached.max(1), ends)
