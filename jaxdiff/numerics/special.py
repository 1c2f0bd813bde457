"""Functions that JAX lacks, or that run slowly in it on the CPU."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Complex, Float

# With these, the Bessel function is good to about 1e-12 on both sides of the radius.
_DEBYE_RADIUS = 20.0
_DEBYE_TERMS = 12
_SERIES_TERMS = 33


def exprel(x: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """(exp(x) - 1) / x, smooth through zero."""
    small = jnp.abs(x) < 1e-5
    safe = jnp.where(small, 1.0, x)
    return jnp.where(small, 1 + x / 2 + x * x / 6, jnp.expm1(safe) / safe)


def complex_gammaln(z: Complex[Array, "..."]) -> Complex[Array, "..."]:
    """log Γ(z) for Re z > 0, up to a multiple of 2πi: Stirling's series after a shift."""
    shift = 12
    w = z + shift
    series = jnp.polyval(jnp.array([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12]), 1 / w**2) / w
    stirling = (w - 0.5) * jnp.log(w) - w + 0.5 * np.log(2 * np.pi) + series
    return stirling - jnp.log(z[..., None] + np.arange(shift)).sum(-1)


def log_bessel_ive(order: Float[ArrayLike, ""], z: Float[Array, "..."]) -> Float[Array, "..."]:
    """log(I_order(z) exp(-z)), for order > -1 and z > 0.

    It is the power series near the origin and Debye's expansion elsewhere. Both are polynomials
    whose coefficients depend on the order alone, so they are worked out once for all of `z`.
    """
    radius = jnp.hypot(order, z)
    near = radius < _DEBYE_RADIUS

    j = np.arange(1, _SERIES_TERMS)
    coefficients = jnp.cumulative_prod(1 / (j * (order + j)), include_initial=True)
    series = jnp.polyval(coefficients[::-1], jnp.where(near, z * z / 4, 0.0))
    by_series = order * jnp.log(z / 2) - z - gammaln(order + 1)

    scale, table = jnp.maximum(order, 1.0), _debye_table()
    k, m = (np.arange(size) for size in table.shape[1:])
    monomials = jnp.outer(jnp.power(1 / scale, k), jnp.power(order / scale, 2 * m))
    expansion = jnp.polyval(jnp.tensordot(table, monomials), jnp.where(near, 0.0, scale / radius))
    by_debye = order**2 / (radius + z) + order * jnp.log(z / (order + radius))

    factor = jnp.where(near, series, expansion / jnp.sqrt(2 * np.pi * radius))
    return jnp.where(near, by_series, by_debye) + jnp.log(factor)


@functools.cache
def _debye_table() -> Float[np.ndarray, "powers terms terms"]:
    """The coefficient of order^2m / radius^(k + 2m) in term k, by falling power of the radius."""
    p, term = np.polynomial.Polynomial([0, 1]), np.polynomial.Polynomial([1])
    table = np.zeros((3 * _DEBYE_TERMS - 2, _DEBYE_TERMS, _DEBYE_TERMS))
    for k in range(_DEBYE_TERMS):
        m = np.arange(k + 1)
        table[k + 2 * m, k, m] = term.coef[k::2]
        term = p**2 * (1 - p**2) * term.deriv() / 2 + ((1 - 5 * p**2) * term).integ() / 8
    return table[::-1]


@jax.custom_jvp
def cos_sin(angle: Float[Array, "..."]) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """Both to 1e-14, by a polynomial: on the CPU, XLA's own do not vectorise."""
    quarter = (angle - 2 * np.pi * jnp.round(angle / (2 * np.pi))) / 4
    cos, sin = jnp.zeros_like(angle), jnp.zeros_like(angle)
    for k in range(7, -1, -1):
        cos = 1 / math.factorial(2 * k) - quarter**2 * cos
        sin = 1 / math.factorial(2 * k + 1) - quarter**2 * sin
    sin = quarter * sin
    for _ in range(2):
        cos, sin = 1 - 2 * sin**2, 2 * sin * cos
    return cos, sin


@cos_sin.defjvp
def _cos_sin_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    cos, sin = cos_sin(*primals)
    return (cos, sin), (-sin * tangents[0], cos * tangents[0])


@jax.custom_jvp
def sums(terms: tuple[Float[Array, "... n"], ...]) -> tuple[Float[Array, "..."], ...]:
    """Several sums along the last axis, in one pass and with none of the terms stored."""

    def add(first: tuple, second: tuple) -> tuple:
        return tuple(map(jnp.add, first, second))

    return jax.lax.reduce(terms, (0.0,) * len(terms), add, (terms[0].ndim - 1,))


@sums.defjvp
def _sums_jvp(primals: tuple[tuple], tangents: tuple[tuple]) -> tuple[tuple, tuple]:
    return sums(*primals), tuple(change.sum(-1) for change in tangents[0])
