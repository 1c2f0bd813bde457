import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..fields import Parameter, positive, real
from .diffusion import Diffusion, Scalar
from .laws import ExponentialLaw, NormalLaw


class GeometricBrownianMotion(Diffusion):
    """Geometric Brownian motion, on (0, ∞).

    `dX = mu X dt + sigma X dW`

    Attributes:
        mu: The growth rate of the mean.
        sigma: The volatility of the logarithm.
    """

    mu: Parameter = real()
    sigma: Parameter = positive()

    domain = (0.0, math.inf)
    equation = "dX = mu X dt + sigma X dW"

    def drift(self, x: Scalar) -> Scalar:
        return self.mu * x

    def volatility(self, x: Scalar) -> Scalar:
        return self.sigma * x

    def transition_law(self, x0: Float[Array, "..."], dt: Float[Array, "..."]) -> ExponentialLaw:
        variance = self.sigma**2 * dt
        return ExponentialLaw(NormalLaw(jnp.log(x0) + self.mu * dt - variance / 2, variance))
