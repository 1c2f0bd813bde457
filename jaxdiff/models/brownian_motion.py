import jax.numpy as jnp
from jaxtyping import Array, Float

from ..fields import Parameter, positive, real
from .diffusion import Diffusion, Scalar
from .laws import NormalLaw


class BrownianMotion(Diffusion):
    """Brownian motion with drift, on the line.

    `dX = mu dt + sigma dW`

    Attributes:
        mu: The mean change per unit of time.
        sigma: The standard deviation of the change over one unit of time.
    """

    mu: Parameter = real()
    sigma: Parameter = positive()

    equation = "dX = mu dt + sigma dW"
    is_linear = True

    def drift(self, x: Scalar) -> Scalar:
        return self.mu * jnp.ones_like(x)

    def volatility(self, x: Scalar) -> Scalar:
        return self.sigma * jnp.ones_like(x)

    def transition_law(self, x0: Float[Array, "..."], dt: Float[Array, "..."]) -> NormalLaw:
        return NormalLaw(x0 + self.mu * dt, self.sigma**2 * dt)
