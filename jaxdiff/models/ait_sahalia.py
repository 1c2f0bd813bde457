import math

import jax.numpy as jnp

from ..fields import Parameter, positive, real
from .diffusion import Diffusion, Scalar


class AitSahalia(Diffusion):
    """Aït-Sahalia's short-rate model with nonlinear mean reversion, on (0, ∞).

    `dX = (a_minus1 / X + a0 + a1 X + a2 X**2) dt + sigma X**gamma dW`

    Attributes:
        a_minus1: The push away from zero; positive in a stationary model.
        a0: The constant term of the drift.
        a1: The linear term.
        a2: The pull down from high levels; negative in a stationary model.
        sigma: The volatility at X = 1.
        gamma: The elasticity of the volatility.
    """

    a_minus1: Parameter = real()
    a0: Parameter = real()
    a1: Parameter = real()
    a2: Parameter = real()
    sigma: Parameter = positive()
    gamma: Parameter = real()

    domain = (0.0, math.inf)
    equation = "dX = (a_minus1 / X + a0 + a1 X + a2 X**2) dt + sigma X**gamma dW"

    def drift(self, x: Scalar) -> Scalar:
        return self.a_minus1 / x + self.a0 + self.a1 * x + self.a2 * x**2

    def volatility(self, x: Scalar) -> Scalar:
        return self.sigma * jnp.exp(self.gamma * jnp.log(x))
