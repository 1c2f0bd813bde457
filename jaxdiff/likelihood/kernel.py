"""Transition densities between given states."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float
from numpy.polynomial import hermite_e

from ..models import Diffusion
from ..numerics.quadrature import legendre_rule
from ..numerics.tracing import frozen
from ..transitions import Euler, Exact, Hermite, Transition
from ..transitions.backward import Grid, hermite_coefficients
from ..transitions.short_time import Site, Table, short_step
from .kalman import linear_step
from .window import Pair

_HERMITE_ORDER = 8
_HERMITE_NODES = 48
_HERMITE_TIMES = 12
_FLOOR = 0.01
_SHARPENING = 4


def _hermite_powers(degree: int, highest: int) -> Float[np.ndarray, " powers"]:
    return np.pad(hermite_e.herme2poly([0] * degree + [1]), (0, highest - degree))


# Row m: He_2m(z) / m!, as a polynomial in z².
_SHARPENERS = np.array(
    [
        _hermite_powers(2 * m, 2 * _SHARPENING)[::2] / math.factorial(m)
        for m in range(_SHARPENING + 1)
    ]
)


class Points(NamedTuple):
    """States, and what the model's table holds for them."""

    x: Float[Array, "..."]
    site: Site


Pointwise = Callable[[Points, Points, Array], Array]


def pointwise_density(
    model: Diffusion, transition: Transition, ends: Pair, longest: Array
) -> Pointwise:
    """The log-density of `transition` between states within `ends`, for steps up to `longest`."""
    if isinstance(transition, Hermite):
        return _hermite_density(model, transition, ends, longest)

    def log_density(start: Points, end: Points, dt: Array) -> Array:
        if isinstance(transition, Euler):
            mean = start.x + model.drift_at(start.x) * dt
            return norm.logpdf(end.x, mean, model.volatility_at(start.x) * jnp.sqrt(dt))
        if (law := model.transition_law(start.x, dt)) is not None:
            return law.log_density(end.x)
        return _expansion(start, end, dt)

    return log_density


def _expansion(start: Points, end: Points, dt: Array) -> Array:
    residual, correction = short_step(start.site, end.site, dt)
    return correction - residual**2 * (0.5 / dt) - jnp.log(2 * np.pi * dt) / 2


def _hermite_density(model: Diffusion, hermite: Hermite, ends: Pair, longest: Array) -> Pointwise:
    order = _HERMITE_ORDER if hermite.order is None else hermite.order
    grid = Grid.over(model.support, ends[0], ends[1], _HERMITE_NODES, margin=0.05)
    # The coefficients are smooth in the root of the time, so a few times serve for every step.
    rule = legendre_rule(_HERMITE_TIMES)
    times = longest * ((rule.nodes + 1) / 2) ** 2
    to_powers = np.stack([_hermite_powers(k, order) for k in range(order + 1)], axis=1)[::-1]
    table = hermite_coefficients(model, grid, times, max(order, 2), substeps=4)

    def log_density(start: Points, end: Points, dt: Array) -> Array:
        in_time = rule.interpolation(2 * jnp.sqrt(dt / longest) - 1)
        at_nodes = jnp.einsum("...t,tnk->...nk", in_time, table)
        coefficients = jnp.einsum("...n,...nk->...k", grid.interpolation(start.x), at_nodes)
        series = hermite.expansion(coefficients, order)
        move = (end.site.lamperti - start.site.lamperti) / jnp.sqrt(dt)
        z = (move - series.shift) / series.scale
        # A truncated series can turn negative in its tails, where a soft floor takes over.
        polynomial = jnp.polyval(jnp.tensordot(to_powers, series.eta, 1), z)
        floored = _FLOOR / (2 - jnp.minimum(polynomial / _FLOOR, 1.0))
        positive = jnp.where(polynomial > _FLOOR, polynomial, floored)
        width = jnp.log(series.scale * jnp.sqrt(dt)) + end.site.log_volatility
        return norm.logpdf(z) + jnp.log(positive) - width

    return log_density


class Kernel(NamedTuple):
    """The transition density as a quadrature needs it.

    A density too narrow for the nodes, as over a very short step, is replaced by a wider one
    with the same first nine moments. That integrates smooth functions as the true one does.
    """

    model: Diffusion
    table: Table
    pointwise: Pointwise
    expanded: bool

    @classmethod
    def of(
        cls,
        model: Diffusion,
        transition: Transition,
        closed: bool,
        ends: Pair,
        longest: Array,
        size: int,
    ) -> "Kernel":
        """`closed` asks for a model's closed form, which costs far more than the expansion."""
        expanded = isinstance(transition, Exact) and not closed
        if expanded and not model.is_linear:
            return cls(model, Table.of(model, ends, size), _expansion, expanded)
        pointwise = pointwise_density(model, transition, ends, longest)
        return cls(model, Table.of(model, ends, size), pointwise, expanded)

    def points(self, x: Array) -> Points:
        return Points(x, self.table.at(x))

    def __call__(
        self, start: Points, end: Points, dt: Array, spacing: Array | None
    ) -> tuple[Array, Array]:
        """The density, as a logarithm and a signed factor. `spacing` is the nodes', in U.

        Without one, the nodes are taken to resolve the density.
        """
        if spacing is None:
            return self.pointwise(start, end, dt), jnp.ones(())
        if self.model.is_linear:
            step, volatility = linear_step(self.model, dt), self.model.volatility_at(0.0)
            residual = (end.x - step.slope * start.x - step.offset) / volatility
            variance = step.variance / volatility**2
            correction = -jnp.log(volatility)
        else:
            (residual, correction), variance = short_step(start.site, end.site, dt), dt
        needed = frozen(1.32 * spacing**2 - 1.63 * variance)
        widened = variance + jnp.maximum(needed, 0.0)
        excess = (variance / widened - 1) / 2
        powers = jnp.stack([excess**m for m in range(_SHARPENING + 1)])
        square, height = residual**2 * (1 / widened), -jnp.log(2 * np.pi * widened) / 2
        log_density, factor = height + correction - square / 2, jnp.zeros(())
        for coefficient in jnp.tensordot(_SHARPENERS.T[::-1], powers, 1):
            factor = factor * square + coefficient
        if not self.expanded:
            given = self.pointwise(start, end, jnp.where(needed > 0, widened, dt))
            log_density = jnp.where(needed > 0, log_density, given)
        return log_density, factor
