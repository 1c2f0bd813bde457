import jax.numpy as jnp
from jaxtyping import Array, Float

from ..fields import Parameter, positive, real
from ..numerics.special import exprel
from .diffusion import Diffusion, Scalar
from .laws import NormalLaw


class OrnsteinUhlenbeck(Diffusion):
    """The Ornstein–Uhlenbeck (Vasicek) process, on the line.

    `dX = rate (mean - X) dt + sigma dW`

    Attributes:
        rate: The speed of return to the mean: one over the relaxation time.
        mean: The long-run mean.
        sigma: The volatility. The stationary sd is sigma / √(2 rate).
    """

    rate: Parameter = positive()
    mean: Parameter = real()
    sigma: Parameter = positive()

    equation = "dX = rate (mean - X) dt + sigma dW"
    is_linear = True

    def drift(self, x: Scalar) -> Scalar:
        return self.rate * (self.mean - x)

    def volatility(self, x: Scalar) -> Scalar:
        return self.sigma * jnp.ones_like(x)

    def transition_law(self, x0: Float[Array, "..."], dt: Float[Array, "..."]) -> NormalLaw:
        mean = x0 - (self.mean - x0) * jnp.expm1(-self.rate * dt)
        return NormalLaw(mean, self.sigma**2 * dt * exprel(-2 * self.rate * dt))
