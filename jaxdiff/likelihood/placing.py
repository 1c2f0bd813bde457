"""Where the moving nodes go in each row."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import hermite_e

from ..numerics.tracing import frozen
from ..transitions.short_time import Table
from .guide import Guide, guide, span, windows
from .kalman import Normal
from .track import Errors, Track, column
from .window import Walls, window_rule

_BLOCK = 256  # rows whose nodes are placed at once
_IMPOSSIBLE = -1e6  # a log-density


class Rule(NamedTuple):
    """Each row's nodes; their weights, noise density included; and their spacing in U."""

    x: Float[Array, "time nodes"]
    log_weights: Float[Array, "time nodes"]
    spacing: Float[Array, " time"] | None


class Placer(NamedTuple):
    """What places a given number of nodes in each row of a path."""

    nodes: int
    errors: Errors | None
    table: Table
    walls: Walls

    def guide(self, track: Track, passes: int = 4) -> Guide:
        inputs = frozen((self.table, self.errors, track, self.walls.ends))
        return guide(*inputs, passes=passes)

    def place(self, track: Track, law: Normal) -> Rule:
        """Nodes for the product of `law` and each row's noise density."""
        rule = _map_blocks(jax.checkpoint(lambda rows: self._rule(*rows)), (track, law))
        return Rule(*rule)

    def place_normally(self, track: Track) -> Rule:
        """Gauss–Hermite nodes for each row's state, given all the rows."""
        assert self.errors is not None
        laws = self.guide(track, passes=2)
        table, errors, still = frozen((self.table, self.errors, track))
        site, seen = table.at(laws.state), track.observed
        volatility = jnp.exp(site.log_volatility)
        # As offsets from the observation, which stay exact however narrow the noise is.
        expected = laws.state - still.y + volatility * (laws.cavity.mean - site.lamperti)
        evidence = Normal(jnp.zeros(()), jnp.where(seen, errors.sd(still.y_sd) ** -2, 0.0))
        law = Normal(expected, laws.cavity.precision / volatility**2).times(evidence)
        sd = jnp.minimum(law.sd, jnp.ptp(self.walls.ends))[:, None]
        nodes, weights = hermite_e.hermegauss(self.nodes)
        offsets = law.mean[:, None] + sd * nodes
        x = still.y[:, None] + offsets
        inside = jnp.clip(x, *self.walls.ends)
        noise = self.errors.log_density((track.y - still.y)[:, None] - offsets, column(track.y_sd))
        noise = jnp.where(seen[:, None], jnp.where(x == inside, noise, _IMPOSSIBLE), 0.0)
        return Rule(inside, jnp.log(sd) + (np.log(weights) + nodes**2 / 2) + noise, None)

    def _rule(self, track: Track, law: Normal) -> tuple[Array, Array, Array]:
        table, seen = frozen(self.table), track.observed[:, None]
        if self.errors is None:
            low, high = widened(span(table, law, window_depth(self.nodes)), self.walls.ends)
            plain = self._inside(low, high)
            x, dx = window_rule(low, high, low, high - low, plain, self.walls, self.nodes)
            log_weights = jnp.where(seen, -np.log(self.nodes), jnp.log(dx))
            x, dx = jnp.where(seen, track.y[:, None], x), jnp.where(seen, 0.0, dx)
        else:
            x, dx = self._noisy_nodes(self.errors, track, law)
            error = jnp.where(seen, track.y[:, None] - x, 0.0)
            noise = jnp.maximum(self.errors.log_density(error, column(track.y_sd)), _IMPOSSIBLE)
            log_weights = jnp.log(dx) + jnp.where(seen, noise, 0.0)

        site, widths, weights = frozen((table.at(x), dx, log_weights))
        distances = (site.lamperti - law.mean[:, None]) ** 2 * law.precision[:, None]
        masses = jax.nn.softmax(weights - distances / 2, axis=1)
        spacing = jnp.sqrt((masses * (widths / jnp.exp(site.log_volatility)) ** 2).sum(1))
        return x, log_weights, spacing

    def _noisy_nodes(self, errors: Errors, track: Track, law: Normal) -> tuple[Array, Array]:
        table, still_errors, still = frozen((self.table, errors, track))
        ends, depth = self.walls.ends, window_depth(self.nodes)
        if not errors.is_smooth:  # the guide is only roughly right
            law = law._replace(precision=0.75 * law.precision)
        found = widened(windows(table, still_errors, still, law, ends, depth), ends)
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
        return window_rule(low, high, y, sd, plain, self.walls, self.nodes)

    def _inside(self, low: Array, high: Array) -> Array:
        margin = 1e-3 * (high - low)
        return (low - margin > self.walls.ends[0]) & (high + margin < self.walls.ends[1])


def _map_blocks(function: Callable[[Any], Any], rows: Any) -> Any:
    """Apply a function of many rows to a few at a time, to bound its memory."""
    size = math.gcd(len(jax.tree.leaves(rows)[0]), _BLOCK)
    blocks = jax.tree.map(lambda a: a.reshape(-1, size, *a.shape[1:]), rows)
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), jax.lax.map(function, blocks))


def window_depth(nodes: int) -> float:
    """More nodes also reach further, so that comparing two layouts checks the windows too."""
    return 11 + 1.8 * math.sqrt(nodes)


def widened(bounds: Float[Array, "2 time"], ends: Array) -> Float[Array, "2 time"]:
    """Windows that a wall squeezed to nothing get a sliver of width back."""
    sliver = 1e-9 * (ends[1] - ends[0])
    return jnp.stack(
        [jnp.minimum(bounds[0], ends[1] - sliver), jnp.maximum(bounds[1], ends[0] + sliver)]
    )
