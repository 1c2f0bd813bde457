import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..fields import Parameter, positive
from .diffusion import Diffusion, Scalar
from .laws import ChiSquareLaw, square_root_law


class CIR(Diffusion):
    """The Cox–Ingersoll–Ross (Feller) process, on (0, ∞).

    `dX = rate (mean - X) dt + sigma sqrt(X) dW`

    Attributes:
        rate: The speed of return to the mean.
        mean: The long-run mean.
        sigma: The volatility at X = 1. If sigma² > 2 rate mean, X touches zero and reflects.
    """

    rate: Parameter = positive()
    mean: Parameter = positive()
    sigma: Parameter = positive()

    domain = (0.0, math.inf)
    equation = "dX = rate (mean - X) dt + sigma sqrt(X) dW"

    def drift(self, x: Scalar) -> Scalar:
        return self.rate * (self.mean - x)

    def volatility(self, x: Scalar) -> Scalar:
        return self.sigma * jnp.sqrt(x)

    def transition_law(self, x0: Float[Array, "..."], dt: Float[Array, "..."]) -> ChiSquareLaw:
        return square_root_law(self.rate, self.rate * self.mean, self.sigma, x0, dt)
