"""Estimated curves as a diffusion that can be simulated."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..fields import constant
from ..models import Diffusion
from .curve import Curve


class CurveDiffusion(Diffusion):
    """The diffusion with an estimated drift and variance.

    Where no data were seen the curves are unknown, yet a path needs them: there the variance
    keeps its last value and the drift gains a pull back towards the data.
    """

    drift_curve: Curve = constant()
    variance_curve: Curve = constant()
    extent: Float[Array, " 2"] = constant()

    def drift(self, x: Float[Array, ""]) -> Float[Array, ""]:
        nearest = jnp.clip(x, *self.extent)
        reach = (self.extent[1] - self.extent[0]) / 10
        pull = self.volatility(x) ** 2 * (nearest - x) / (2 * reach**2)
        return self.drift_curve(nearest) + pull

    def volatility(self, x: Float[Array, ""]) -> Float[Array, ""]:
        # A least-squares variance may be negative. The floor keeps derivatives finite there.
        floor = 1e-8 * jnp.abs(self.variance_curve(self.extent.mean()))
        return jnp.sqrt(jnp.maximum(self.variance_curve(jnp.clip(x, *self.extent)), floor))
