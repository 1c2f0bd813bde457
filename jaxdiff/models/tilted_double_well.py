import jax.numpy as jnp

from ..fields import Parameter, positive, real
from .diffusion import Diffusion, Scalar


class TiltedDoubleWell(Diffusion):
    """Two wells of unequal depth about a centre, on the line.

    `dX = (a (X - centre) - b (X - centre)**3 + tilt) dt + sigma dW`

    Attributes:
        a: The rate of escape from the centre. At or below zero there is one well.
        b: The strength of the confining cubic.
        sigma: The volatility.
        centre: The midpoint of the wells.
        tilt: A constant force; positive values deepen the upper well.
    """

    a: Parameter = real()
    b: Parameter = positive()
    sigma: Parameter = positive()
    centre: Parameter = real()
    tilt: Parameter = real()

    equation = "dX = (a (X - centre) - b (X - centre)**3 + tilt) dt + sigma dW"

    def drift(self, x: Scalar) -> Scalar:
        return self.a * (x - self.centre) - self.b * (x - self.centre) ** 3 + self.tilt

    def volatility(self, x: Scalar) -> Scalar:
        return self.sigma * jnp.ones_like(x)
