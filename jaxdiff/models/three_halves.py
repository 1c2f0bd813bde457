import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..fields import Parameter, positive
from .diffusion import Diffusion, Scalar
from .laws import ReciprocalLaw, square_root_law


class ThreeHalves(Diffusion):
    """The 3/2 (Ahn–Gao) model, whose reciprocal is a `CIR` process, on (0, ∞).

    `dX = rate X (mean - X) dt + sigma X**1.5 dW`

    Attributes:
        rate: The speed of return, per unit of X.
        mean: The level where the drift vanishes.
        sigma: The volatility at X = 1.
    """

    rate: Parameter = positive()
    mean: Parameter = positive()
    sigma: Parameter = positive()

    domain = (0.0, math.inf)
    equation = "dX = rate X (mean - X) dt + sigma X**1.5 dW"

    def drift(self, x: Scalar) -> Scalar:
        return self.rate * x * (self.mean - x)

    def volatility(self, x: Scalar) -> Scalar:
        return self.sigma * x * jnp.sqrt(x)

    def transition_law(self, x0: Float[Array, "..."], dt: Float[Array, "..."]) -> ReciprocalLaw:
        rate, inflow = self.rate * self.mean, self.rate + self.sigma**2
        return ReciprocalLaw(square_root_law(rate, inflow, self.sigma, 1 / x0, dt))
