"""Gauss–Legendre rules, and the polynomial calculus on their nodes."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from numpy.polynomial import legendre


class Legendre(NamedTuple):
    """Constants of the Gauss–Legendre rule on (-1, 1). Matrices act on values at the nodes."""

    nodes: Float[np.ndarray, " n"]
    weights: Float[np.ndarray, " n"]
    barycentric: Float[np.ndarray, " n"]
    derivative: Float[np.ndarray, "n n"]
    to_modes: Float[np.ndarray, "n n"]
    from_modes: Float[np.ndarray, "n n"]
    ends: Float[np.ndarray, "2 n"]

    def interpolation(self, points: Float[Array, "*shape"]) -> Float[Array, "*shape n"]:
        """The matrix from values at the nodes to values at `points`."""
        offsets = points[..., None] - self.nodes
        terms = self.barycentric / jnp.where(offsets == 0, 1e-30, offsets)
        return terms / terms.sum(-1, keepdims=True)


@functools.cache
def legendre_rule(size: int) -> Legendre:
    nodes, weights = legendre.leggauss(size)
    from_modes = legendre.legvander(nodes, size - 1)
    to_modes = (np.arange(size) + 0.5)[:, None] * from_modes.T * weights
    slopes = legendre.legvander(nodes, size - 2) @ legendre.legder(np.eye(size))
    barycentric = (-1.0) ** np.arange(size) * np.sqrt((1 - nodes**2) * weights)
    ends = legendre.legvander(np.array([-1.0, 1.0]), size - 1) @ to_modes
    return Legendre(nodes, weights, barycentric, slopes @ to_modes, to_modes, from_modes, ends)


def integrate(
    integrand: Callable[[Array], Array], low: ArrayLike, high: ArrayLike, size: int
) -> Float[Array, "..."]:
    """Integrate an elementwise function between broadcastable limits."""
    rule = legendre_rule(size)
    half = (jnp.asarray(high) - low) / 2
    points = (low + half)[..., None] + half[..., None] * rule.nodes
    return half * (integrand(points) * rule.weights).sum(-1)


def runge_kutta(speed: Callable[[Array], Array], x: Array, step: ArrayLike) -> Array:
    """One classical fourth-order step of dx/dt = speed(x)."""
    first = speed(x) * step
    second = speed(x + first / 2) * step
    third = speed(x + second / 2) * step
    return x + (first + 2 * second + 2 * third + speed(x + third) * step) / 6
