"""A table in the Lamperti transform U = ∫dx/σ, in which the model is dU = μ dt + dW."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..models.speed import SpeedMeasure
from ..models.table import Table
from ..numerics.interpolation import accumulate, differentiate, interpolate, simpson
from ..numerics.tracing import frozen
from .bessel import STRONGEST, WEAKEST

Values = Float[Array, "..."]
Walls = tuple[bool, bool]  # whether to allow for one at the low end, and at the high

MARGIN = 16  # cells at each end of a table, which five differences in a row spoil
# The power of the distance to an end as which the distance in U falls: one half for CIR, and zero
# where σ is proportional to it, so that the end is infinitely far.
LEAST_POWER = 0.1
_CORE = 0.2  # in sds of a step: nearer to a wall, V is the small difference of two huge terms


class Sites(NamedTuple):
    """The model at some states. Derivatives are in U.

    Attributes:
        line: The state, on the domain's line coordinate.
        log_pace: The logarithm of U's slope in that.
        action: ∫μ dU.
        drift: μ, less the walls' singular parts.
        potential: (μ² + μ')/2 less theirs, called V; then V', V'' and its fourth derivative.
        walls: For each wall, the distance to it, and V' over that distance.
    """

    line: Values
    u: Values
    log_pace: Values
    action: Values
    drift: Values
    potential: tuple[Values, ...]
    walls: tuple[tuple[Values, Values], ...]


class Wall(NamedTuple):
    """An end of the domain that lies at a finite distance d in U, where μ is about `push` / d."""

    exists: Float[Array, ""]  # one or zero
    push: Float[Array, ""]
    power: Float[Array, ""]


class Lamperti(NamedTuple):
    """The transformed model.

    Attributes:
        edges: The sites at the edges of the table's cells.
        last_order: The weight of the last terms of the short-time expansion. What changes without
            them bounds its error.
    """

    table: Table
    edges: Sites
    walls: tuple[Wall, ...]
    last_order: Any

    @classmethod
    def of(cls, table: Table, walls: Walls, step: Array) -> Self:
        """`step` is the shortest time over which densities will be asked for."""
        cells, volatility = table.mesh.cells, table.volatility[::2]
        line, spacing = table.mesh.line(np.arange(cells + 1))
        lengths, du = simpson(table.dx / table.volatility), table.dx[::2] / volatility
        log_volatility = jnp.log(volatility)

        def slope(values: Array) -> Array:
            return differentiate(values) / du

        drift = table.drift[::2] / volatility - slope(log_volatility) / 2
        stiffness = slope(drift)
        potential, found, nearness = (drift**2 + stiffness) / 2, [], []
        for sign in np.array([1, -1])[list(walls)].tolist():
            inwards = slice(None, None, sign)
            growth = jnp.log(du[inwards][1] / du[inwards][0])
            reachable = growth > LEAST_POWER * spacing[0]
            nearest = du[inwards][0] / jnp.where(reachable, growth, 1.0)
            distance = nearest + jnp.cumulative_sum(lengths[inwards], include_initial=True)
            distance = distance[inwards]
            rank = (distance < _CORE * jnp.sqrt(step)).sum().clip(MARGIN, cells // 2 + cells // 3)
            core = rank if sign > 0 else cells - rank
            # This is exact for a drift of push / d plus a multiple of d, such as CIR's.
            push = (distance * (sign * drift - distance * stiffness))[core] / 2
            exists = reachable & (push < STRONGEST) & jnp.isfinite(table.ends[int(sign < 0)])
            push = jnp.where(exists, jnp.maximum(push, WEAKEST), 0.0)
            potential -= push * (push - 1) / (2 * distance**2)
            found.append(Wall(1.0 * exists, push, growth / spacing[0]))
            nearness.append((sign, distance, core))

        derivatives = [potential]
        for _ in range(4):
            derivatives.append(slope(derivatives[-1]))
        columns = jnp.stack([drift, *derivatives[:3], derivatives[4]])
        for wall, (sign, distance, core) in zip(found, nearness, strict=True):
            columns = columns.at[0].add(-sign * wall.push / distance)
            # V is even in the distance, so within the core it is a parabola.
            share, (mu, v, v1, v2, v4) = distance / distance[core], columns[:, core]
            rise = sign * v1 * distance[core] * (share**2 - 1) / 2
            parabola = jnp.stack(jnp.broadcast_arrays(mu, v + rise, v1 * share, v2, v4))
            columns = jnp.where((wall.exists > 0) & (share < 1), parabola, columns)

        action = (SpeedMeasure.of(table, cells // 2).exponent - log_volatility) / 2
        sides = tuple((distance, sign * columns[2] / distance) for sign, distance, _ in nearness)
        u, log_pace = accumulate(lengths, cells // 2), jnp.log(du / spacing)
        edges = Sites(line, u, log_pace, action, columns[0], tuple(columns[1:]), sides)
        return cls(table, edges, tuple(found), jnp.ones(()))

    @property
    def extent(self) -> Float[Array, " 2"]:
        """The part of the line on which the sites are sound."""
        return frozen(self.edges.line)[np.array([MARGIN, -1 - MARGIN])]

    @property
    def whole_drift(self) -> Values:
        """μ at the edges, the walls' parts included."""
        drift = self.edges.drift
        for wall, (distance, _) in zip(self.walls, self.edges.walls, strict=True):
            drift += jnp.sign(distance[-1] - distance[0]) * wall.push / distance
        return drift

    def at(self, line: Values) -> Sites:
        columns, structure = jax.tree.flatten(self.edges)
        position = jnp.clip(self.table.mesh.position(line), MARGIN, self.table.mesh.cells - MARGIN)
        found = interpolate(jnp.stack(columns[1:], axis=1), position)
        return jax.tree.unflatten(structure, [line, *found])
