"""Functions that JAX lacks, or that run slowly in it on the CPU."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logsumexp
from jaxtyping import Array, ArrayLike, Complex, Float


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


def log_bessel_ive(order: Float[ArrayLike, "..."], z: Float[Array, "..."]) -> Float[Array, "..."]:
    """log(I_order(z) exp(-z)), for order > -1 and z > 0.

    The power series is summed about its largest term. Where that peak is wide, every
    `stride`-th term gives the same sum to rounding, so the cost is fixed.
    """
    order, z = (a[..., None] for a in jnp.broadcast_arrays(order, z))
    peak = (jnp.hypot(order, z) - order) / 2
    stride = jnp.maximum(jnp.floor(jnp.sqrt(peak) / 2), 1.0)
    j = jnp.maximum(jnp.floor(peak) - 24 * stride, 0.0) + stride * np.arange(56)
    terms = (2 * j + order) * jnp.log(z / 2) - gammaln(j + 1) - gammaln(j + order + 1)
    return logsumexp(terms - z + jnp.log(stride), axis=-1)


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
