import jax
import jax.numpy as jnp
from jax.scipy import stats
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..fields import Parameter, positive
from .noise import Noise


class Gaussian(Noise):
    """Normal errors.

    Attributes:
        sd: The standard deviation. Left out, it is estimated.
    """

    sd: Parameter = positive(default=None)

    is_smooth = True

    def characteristic_function(self, u: Float[Array, "..."]) -> Float[Array, "..."]:
        return jnp.exp(-((self.sd * u) ** 2) / 2)

    def log_density(self, error: ArrayLike) -> Float[Array, "..."]:
        return stats.norm.logpdf(error, scale=self.sd)

    def cdf(self, error: ArrayLike) -> Float[Array, "..."]:
        return stats.norm.cdf(error, scale=self.sd)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        return self.sd * jax.random.normal(key, shape)
