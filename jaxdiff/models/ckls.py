import math

import jax.numpy as jnp

from ..fields import Parameter, positive, real
from .diffusion import Diffusion, Scalar


class CKLS(Diffusion):
    """The Chan–Karolyi–Longstaff–Sanders short-rate model, on (0, ∞).

    `dX = rate (mean - X) dt + sigma X**gamma dW`

    Attributes:
        rate: The speed of return to the mean.
        mean: The level where the drift vanishes.
        sigma: The volatility at X = 1.
        gamma: The elasticity of the volatility; 1/2 gives `CIR`.
    """

    rate: Parameter = positive()
    mean: Parameter = positive()
    sigma: Parameter = positive()
    gamma: Parameter = real()

    domain = (0.0, math.inf)
    equation = "dX = rate (mean - X) dt + sigma X**gamma dW"

    def drift(self, x: Scalar) -> Scalar:
        return self.rate * (self.mean - x)

    def volatility(self, x: Scalar) -> Scalar:
        return self.sigma * jnp.exp(self.gamma * jnp.log(x))
