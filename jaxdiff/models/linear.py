"""A model whose drift is affine and whose volatility is constant: its table is four numbers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..numerics.special import exprel

Scalar = Float[Array, ""]


class Linear(NamedTuple):
    """dX = (drift + slope (X - centre)) dt + volatility dW."""

    centre: Scalar
    drift: Scalar
    slope: Scalar
    volatility: Scalar

    def step(self, dt: Array) -> tuple[Array, Array, Array]:
        """The slope, offset and variance of the distance from the centre after `dt`."""
        growth = self.slope * dt
        # Over a very long gap the slope underflows, and a flat law would become 0/0.
        slope = jnp.maximum(jnp.exp(growth), 1e-100)
        return slope, self.drift * dt * exprel(growth), self.volatility**2 * dt * exprel(2 * growth)


class Tangent(NamedTuple):
    """In place of a mesh: a state near the data, which spares rounding far from zero."""

    centre: Scalar

    def tabulate(self, model: Any) -> Linear:
        drift, slope = jax.jvp(model.drift_at, (self.centre,), (jnp.ones(()),))
        return Linear(self.centre, drift, slope, model.volatility_at(self.centre))
