"""What each observation says of a density on the grid: a weight for each node."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import chebyshev

from ..numerics.bottleneck import through_bottleneck
from ..numerics.quadrature import legendre_rule
from .span import Chart
from .track import Errors, column
from .window import Pair, Walls, window_rule

Weights = Float[Array, "rows nodes"]


class Observer(NamedTuple):
    """The noise, as a grid sees it.

    Attributes:
        reach: The errors, in standard deviations, beyond which its density is negligible.
    """

    errors: Errors | None
    reach: Pair | None
    walls: Walls
    chart: Chart

    def at_nodes(self, y: Array, y_sd: Array | None, size: int) -> Weights:
        """The noise density about each `y`, times the nodes' own weights."""
        assert self.errors is not None
        rule = legendre_rule(size)
        error = y[..., None] - self.chart.to_state(rule.nodes)
        return rule.weights * jnp.exp(self.errors.log_density(error, column(y_sd)))

    def integrated(self, y: Array, y_sd: Array | None, size: int) -> Weights:
        """The integral of each node's polynomial against the noise density about each `y`."""
        return through_bottleneck((self, y, y_sd, size), function=Observer._integrated)

    def _integrated(self, y: Array, y_sd: Array | None, size: int) -> Weights:
        if self.errors is None:
            x = jnp.clip(y, *self.walls.ends)[:, None]
            mass = jnp.ones_like(x)
        else:
            x, dx = self.window(y, y_sd, size + 16)
            mass = dx * jnp.exp(self.errors.log_density(y[:, None] - x, column(y_sd)))
        s = self.chart.from_state(x)
        return _integrals(s, mass * self.walls.weight(x) / self.chart.slope(s), size)

    def window(self, y: Array, y_sd: Array | None, size: int) -> tuple[Array, Array]:
        """A rule over the states that can have given `y`."""
        assert self.errors is not None and self.reach is not None
        (low, high), (before, after), sd = self.walls.ends, self.reach, self.errors.sd(y_sd)
        sliver = 1e-3 * jnp.minimum(sd, high - low)
        start = jnp.clip(y - sd * after, low, high - sliver)
        stop = jnp.clip(y - sd * before, low + sliver, high)
        return window_rule(start, stop, y, sd, False, self.walls, size)


def gram(walls: Walls, chart: Chart, size: int) -> Float[Array, "size size"]:
    """The integrals of products of the nodes' polynomials, against the singular factor."""
    rule = legendre_rule(3 * size)
    x, dx = jax.jvp(
        walls.bend, (jnp.asarray(rule.nodes + 1) / 2,), (jnp.asarray(rule.weights) / 2,)
    )
    s = chart.from_state(x)
    basis = _integrals(s[:, None], jnp.ones((len(s), 1)), size)
    return basis.T * (dx * walls.weight(x) / chart.slope(s)) @ basis


def _integrals(
    s: Float[Array, "rows points"], weights: Float[Array, "rows points"], size: int
) -> Float[Array, "rows size"]:
    """Each row's weighted sum of each node's polynomial, by way of Chebyshev moments."""

    def recur(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        before, term = pair
        return (term, 2 * s * term - before), term.sum(axis=1)

    moments = jax.lax.scan(recur, (s * weights, weights), length=size, unroll=4)[1]
    return moments.T @ np.linalg.inv(chebyshev.chebvander(legendre_rule(size).nodes, size - 1))
