"""What a wall does to Brownian motion's density: the factor √(2πz) exp(-z) I_ν(z).

It turns the normal density into that of a Bessel process whose drift is (ν + 1/2) / u. Filters need
it for every pair of nodes, with two derivatives in ν, so it is one polynomial, good to about 1e-6.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import chebyshev
from scipy.special import ive

# The range of ν + 1/2. A stronger push keeps the state too far from the wall for it to matter.
WEAKEST, STRONGEST = -0.45, 12.0
_DEGREES = (24, 16)  # in the order and in the argument
_LOGS = np.log(np.array([WEAKEST, STRONGEST]) + 0.5)


def log_wall_factor(push: Float[Array, ""], z: Float[Array, "..."]) -> Float[Array, "..."]:
    order = (2 * jnp.log(push + 0.5) - _LOGS.sum()) / np.ptp(_LOGS)
    share = z / (z + _knee(push))
    angle = jnp.arccos(jnp.clip(jax.lax.stop_gradient(order), -1.0, 1.0))
    powers = jnp.cos(np.arange(_DEGREES[0] + 1) * angle) @ _coefficients()
    return push * jnp.log(share) + _polynomial(powers, order, 2 * share - 1)


def _knee(push: Array) -> Array:
    return 2.5 + push


@jax.custom_jvp
def _polynomial(powers: Float[Array, "derivatives terms"], order: Array, s: Array) -> Array:
    """Row k of `powers` is the kth derivative in `order`, which so needs no pass over the terms."""
    return functools.reduce(lambda total, term: total * s + term, jnp.unstack(powers[0, ::-1]))


@_polynomial.defjvp
def _polynomial_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (powers, order, s), (_, d_order, d_s) = primals, tangents
    by_order = _polynomial(powers[1:], order, s)
    by_s = _polynomial(powers[:, 1:] * np.arange(1, powers.shape[1]), order, s)
    return _polynomial(powers, order, s), by_order * d_order + by_s * d_s


@functools.cache
def _coefficients() -> Float[np.ndarray, "derivatives orders terms"]:
    order, s = (chebyshev.chebpts1(degree + 1) for degree in _DEGREES)
    push, share = np.exp((order[:, None] * np.ptp(_LOGS) + _LOGS.sum()) / 2) - 0.5, (s + 1) / 2
    z = _knee(push) * share / (1 - share)
    values = np.log(np.sqrt(2 * np.pi * z) * ive(push - 0.5, z)) - push * np.log(share)
    table = chebyshev.chebfit(
        order, np.linalg.solve(np.vander(s, increasing=True), values.T).T, _DEGREES[0]
    )
    return np.stack([np.pad(chebyshev.chebder(table, k), ((0, k), (0, 0))) for k in range(4)])
