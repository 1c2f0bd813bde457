"""Aït-Sahalia's Hermite series, with coefficients from the backward equation."""

import operator
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Complex, Float
from scipy.special import factorial

from ..models import Diffusion
from ..models.domain import SIDES, from_line
from ..models.tabulated import Tabulated
from ..numerics.quadrature import legendre_rule, runge_kutta
from ..numerics.special import cos_sin
from ..numerics.tracing import frozen
from .base import Characteristic, Frequencies, Transition
from .exact import Exact
from .generator import SpectralGrid, hermite_coefficients, reach
from .kernel import Kernel
from .lamperti import Lamperti, Sites, Walls

WHOLE_SERIES = -1  # the order that a fit reports if it cut off nothing

_HIGHEST = 16
_HIGHEST_AUTOMATIC = 12  # beyond it, centring the moments can lose every digit
_DENSITY_ORDER = 12
_DENSITY_NODES = 48
_KERNEL_ORDER = 8
_KERNEL_TIMES = 12
_FLOOR = 0.01  # a truncated series can turn negative in its tails, where a soft floor takes over


class Expansion(NamedTuple):
    """(U_t - u)/√t = shift + scale Z, where Z has the density φ(z) Σ terms_k He_k(z) / scale^k."""

    shift: Float[Array, "..."]
    scale: Float[Array, "..."]
    terms: Float[Array, "terms ..."]

    @property
    def eta(self) -> Float[Array, "terms ..."]:
        return self.terms * _powers(1 / self.scale, len(self.terms))


def _powers(base: Float[Array, "..."], count: int) -> Float[Array, "count ..."]:
    return jnp.stack([jax.lax.integer_pow(base, k) for k in range(count)])


def _product(first: Float[Array, "terms ..."], second: Array, stride: int = 1) -> Any:
    """The power series first(λ) second(λ^stride), cut to the length of the first."""
    size = len(first)
    padded = jnp.concatenate([jnp.zeros_like(first), first])
    return sum(
        padded[size - stride * j : 2 * size - stride * j] * second[j] for j in range(len(second))
    )


def _exponential(rate: Float[Array, "..."], count: int) -> Float[Array, "count ..."]:
    """The power series of exp(rate λ)."""
    return _powers(rate, count) / factorial(np.arange(count)).reshape(-1, *[1] * rate.ndim)


class Hermite(Transition):
    """The Hermite series of the transition density, truncated.

    The coefficients are the conditional expectations that define them, not their Taylor series
    in the step, so they stay right at coarse steps, in steep drifts and near a boundary.

    Attributes:
        order: The last term kept, from 0 to 16. If left out, a contrast takes one whose last two
            terms move no estimate by a tenth of its standard error, and reports it. If
            neither 8 nor 12 will do, it takes the series' sum, which is `Exact()`, and reports -1.
        centred: Whether to expand about the conditional mean and variance, which converges much
            faster. By default, only when `order` is left out.
    """

    order: Any
    centred: bool = eqx.field(static=True)

    def __init__(self, order: int | None = None, centred: bool | None = None) -> None:
        if order is not None and not 0 <= operator.index(order) <= _HIGHEST:
            raise ValueError(f"order = {order}: give a whole number from 0 to {_HIGHEST}, or None.")
        self.order = None if order is None else operator.index(order)
        self.centred = order is None if centred is None else centred

    def expansion(self, coefficients: Float[Array, "... terms"], order: int) -> Expansion:
        """The series of an order, from the uncentred coefficients η_1, η_2, and so on."""
        one = jnp.ones(coefficients.shape[:-1])
        eta = jnp.concatenate([one[None], jnp.moveaxis(coefficients, -1, 0)])
        if not self.centred:
            return Expansion(0 * one, one, eta[: order + 1])
        shift, excess = eta[1], 2 * eta[2] - eta[1] ** 2
        # Divide the generating function by that of the normal law with this mean and variance.
        terms = _product(eta[: order + 1], _exponential(-shift, order + 1))
        terms = _product(terms, _exponential(-excess / 2, order // 2 + 1), stride=2)
        return Expansion(shift, jnp.sqrt(jnp.maximum(1 + excess, 1e-8)), terms)

    def density_from(self, model: Diffusion, x: Array, x0: Array, dt: Array) -> Float[Array, ""]:
        order = _DENSITY_ORDER if self.order is None else self.order
        low, high = reach(model, x0, dt)
        grid = SpectralGrid.over(model.support, low, high, _DENSITY_NODES, margin=0.01)
        coefficients = hermite_coefficients(model, grid, dt[None], max(order, 2), substeps=6)[0]
        series = self.expansion(grid.interpolation(x0) @ coefficients, order)
        z = (model.lamperti(x, x0) / jnp.sqrt(dt) - series.shift) / series.scale
        width = series.scale * jnp.sqrt(dt) * model.volatility_at(x)
        return norm.pdf(z) * (jnp.stack(_hermite_polynomials(z, order + 1)) @ series.eta) / width

    def kernel(self, lamperti: Lamperti, bounded: Walls, longest: Array) -> Kernel:
        order = _KERNEL_ORDER if self.order is None else self.order
        model = Tabulated(lamperti.table, bounded)
        low, high = from_line(lamperti.table.ends, lamperti.extent)[0]
        grid = SpectralGrid.over(model.support, low, high, _DENSITY_NODES, margin=0.01)
        # The coefficients are smooth in the root of the time, so a few times serve for every step.
        times = longest * ((legendre_rule(_KERNEL_TIMES).nodes + 1) / 2) ** 2
        coefficients = hermite_coefficients(model, grid, times, max(order, 2), substeps=4)
        return _HermiteKernel(lamperti, Hermite(order, self.centred), grid, coefficients, longest)

    def _order_on(self, nodes: int) -> int:
        if self.order is not None:
            return self.order
        order = 4 + 4 * (nodes // 16)
        return order if order <= _HIGHEST_AUTOMATIC else WHOLE_SERIES

    def settled(self, nodes: int) -> Self:
        order = jnp.array(self._order_on(nodes))
        return eqx.tree_at(lambda hermite: hermite.order, self, order, is_leaf=lambda x: x is None)

    def characteristic(
        self, model: Diffusion, grid: SpectralGrid, x: Array, times: Array, v: Frequencies
    ) -> Characteristic:
        order = self._order_on(grid.size)
        # A linear model's centred series ends with its first term.
        if order == WHOLE_SERIES or (self.centred and model.is_linear):
            return Exact().characteristic(model, grid, x, times, v)
        at_nodes = hermite_coefficients(model, grid, times, max(order, 2), grid.substeps)
        coefficients = grid.interpolation(x) @ at_nodes
        transform = _constant_volatility_transform if model.has_constant_volatility else _transform
        series = self.expansion(coefficients, order)
        value = transform(model, series, x, times, v)

        model, series, at_nodes, coefficients = frozen((model, series, at_nodes, coefficients))
        rougher = [self.expansion(coefficients - grid.finest_part(x) @ at_nodes, order)]
        if self.order is None:
            rougher.append(series._replace(terms=series.terms.at[-2:].set(0.0)))
        stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *rougher)
        rough = jax.vmap(lambda series: transform(model, series, x, times, v))(stacked)
        return Characteristic(value, tuple(rough - frozen(value)))


class _HermiteKernel(Kernel):
    hermite: Hermite
    grid: SpectralGrid
    coefficients: Float[Array, "times nodes order"]
    longest: Float[Array, ""]

    def step(self, start: Sites, end: Sites, dt: Array) -> tuple[Array, Array]:
        in_time = legendre_rule(_KERNEL_TIMES).interpolation(2 * jnp.sqrt(dt / self.longest) - 1)
        in_space = self.grid.interpolation(from_line(self.lamperti.table.ends, start.line)[0])
        at_nodes = jnp.einsum("...t,tnk->...nk", in_time, self.coefficients)
        series = self.hermite.expansion(
            jnp.einsum("...n,...nk->...k", in_space, at_nodes), self.hermite.order
        )
        residual = end.u - start.u - series.shift * jnp.sqrt(dt)
        z = residual / (series.scale * jnp.sqrt(dt))
        terms = zip(_hermite_polynomials(z, len(series.terms)), series.eta, strict=True)
        total = sum(polynomial * eta for polynomial, eta in terms)
        positive = jnp.where(total > _FLOOR, total, _FLOOR / (2 - jnp.minimum(total / _FLOOR, 1.0)))
        return residual, jnp.log(positive / series.scale) + z**2 * (series.scale**2 - 1) / 2


def _hermite_polynomials(z: Any, count: int) -> list[Any]:
    values = [0 * z + 1, z]
    for k in range(1, count - 1):
        values.append(z * values[k] - k * values[k - 1])
    return values[:count]


def _constant_volatility_transform(
    model: Diffusion, series: Expansion, x: Array, times: Array, v: Frequencies
) -> Complex[Array, "times frequencies states"]:
    """The transform of φ He_k is (iw)^k exp(-w²/2)."""
    w = v.values * model.volatility_at(x[0]) * jnp.sqrt(times)[:, None, None]
    count = len(series.terms)
    turns = np.array([[1, 0, -1, 0], [0, 1, 0, -1]])[:, np.arange(count) % 4]
    even, odd = jnp.einsum("rk,ktv,ktx->rtvx", turns, _powers(w[..., 0], count), series.terms)
    cos, sin = cos_sin(w * series.shift[:, None])
    envelope = jnp.exp(-((w * series.scale[:, None]) ** 2) / 2)
    return jax.lax.complex(envelope * (cos * even - sin * odd), envelope * (sin * even + cos * odd))


def _transform(
    model: Diffusion, series: Expansion, x: Array, times: Array, v: Frequencies
) -> Complex[Array, "times frequencies states"]:
    """The trapezoid rule in z, marching out both ways along the inverse Lamperti transform."""
    terms = len(series.terms)
    count = max(v.size, terms - 1, 8)
    spacing = max(6.4, 0.5 * terms) / count
    root, sides = jnp.sqrt(times)[:, None], SIDES[:, None, None]

    # In the chart, a reachable end is passed smoothly, and the states beyond it are reflected.
    support = model.support
    start = support.to_chart(x)
    room = 4 * (start[-1] - start[0])

    def speed(s: Array) -> Array:
        s = jnp.clip(s, start[0] - room, start[-1] + room)
        return model.volatility_at(support.from_chart(s)) / jnp.abs(support.chart_slope(s))

    def march(s: Array, to_centre: Array) -> tuple[Array, Array]:
        du = root * jnp.where(to_centre, series.shift / 2, sides * spacing * series.scale)
        return (jnp.clip(runge_kutta(speed, s, du), start[0] - room, start[-1] + room),) * 2

    both = jnp.broadcast_to(start, (2, *series.shift.shape))
    states = support.from_chart(jax.lax.scan(march, both, jnp.arange(count + 2) < 2)[1][1:])
    z = spacing * np.outer(np.arange(count + 1), [-1, 1]).ravel()[1:]
    weights = spacing * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    rule = weights * np.array(_hermite_polynomials(z, terms))
    masses = jnp.tensordot(rule.T, series.eta, 1)
    increments = states.reshape(-1, *series.shift.shape)[1:] - x
    cos, sin = cos_sin(v.values * increments[:, :, None])
    return jax.lax.complex((masses[:, :, None] * cos).sum(0), (masses[:, :, None] * sin).sum(0))
