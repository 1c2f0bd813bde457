import jax.numpy as jnp

from ..fields import Parameter, bounded, positive
from .diffusion import Diffusion, Scalar


class Jacobi(Diffusion):
    """The Jacobi (Wright–Fisher) process, on (0, 1).

    `dX = rate (mean - X) dt + sigma sqrt(X (1 - X)) dW`

    Attributes:
        rate: The speed of return to the mean.
        mean: The long-run mean.
        sigma: Twice the volatility at X = 1/2.
    """

    rate: Parameter = positive()
    mean: Parameter = bounded(0.0, 1.0)
    sigma: Parameter = positive()

    domain = (0.0, 1.0)
    equation = "dX = rate (mean - X) dt + sigma sqrt(X (1 - X)) dW"

    def drift(self, x: Scalar) -> Scalar:
        return self.rate * (self.mean - x)

    def volatility(self, x: Scalar) -> Scalar:
        return self.sigma * jnp.sqrt(x * (1 - x))
