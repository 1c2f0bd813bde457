"""What the filters say of the state itself."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float


class PointMasses(NamedTuple):
    """A law of the state in each row, as increasing nodes and their unnormalised masses."""

    nodes: Float[Array, "*rows nodes"]
    masses: Float[Array, "*rows nodes"]

    def marginals(self, levels: Float[Array, " levels"]) -> "Marginals":
        # Negative masses are the ripples of a polynomial, and cancel the positive ones.
        masses = self.masses / self.masses.sum()
        mean = masses @ self.nodes
        sd = jnp.sqrt(jnp.maximum(masses @ (self.nodes - mean) ** 2, 0.0))
        # The distribution function half-way between nodes, with Euler and Maclaurin's correction.
        below = jnp.cumsum(masses)[:-1] + jnp.diff(masses) / 24
        after = jnp.clip((below < levels[:, None]).sum(1), 1, len(below) - 1)
        around = jnp.stack([after - 1, after])
        # Normal scores are nearly linear in the state, so they interpolate well.
        low, high = ndtri(jnp.clip(below[around], 1e-15, 1 - 1e-15))
        share = jnp.clip((ndtri(levels) - low) / jnp.maximum(high - low, 1e-9), 0.0, 1.0)
        left, right = (self.nodes[around] + self.nodes[around + 1]) / 2
        return Marginals(mean, sd, left + share * (right - left))


class Marginals(NamedTuple):
    """The mean, standard deviation and quantiles of the state in each row."""

    mean: Float[Array, "*rows"]
    sd: Float[Array, "*rows"]
    quantiles: Float[Array, "*rows levels"]


class Posterior(NamedTuple):
    """The state in each row, and the normal score of its observation given those before."""

    filtered: Marginals
    smoothed: Marginals
    residuals: Float[Array, "*rows"]


def normal_score(masses: Array, below: Array) -> Float[Array, ""]:
    """The normal score of an observation that has the probability `below` at each node."""
    lower, upper = masses @ below / masses.sum(), masses @ (1 - below) / masses.sum()
    return jnp.sign(upper - lower) * ndtri(jnp.maximum(jnp.minimum(lower, upper), 1e-16))
