import jax.numpy as jnp

from ..fields import Parameter, positive, real
from .diffusion import Diffusion, Scalar


class DoubleWell(Diffusion):
    """Two equal wells at ±√(a/b), on the line.

    `dX = (a X - b X**3) dt + sigma dW`

    Attributes:
        a: The rate of escape from zero. At or below zero there is one well.
        b: The strength of the confining cubic.
        sigma: The volatility.
    """

    a: Parameter = real()
    b: Parameter = positive()
    sigma: Parameter = positive()

    equation = "dX = (a X - b X**3) dt + sigma dW"

    def drift(self, x: Scalar) -> Scalar:
        return self.a * x - self.b * x**3

    def volatility(self, x: Scalar) -> Scalar:
        return self.sigma * jnp.ones_like(x)
