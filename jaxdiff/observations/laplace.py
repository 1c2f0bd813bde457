import jax
import numpy as np
from jax.scipy import stats
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..fields import Parameter, positive
from .noise import Noise


class Laplace(Noise):
    """Double-exponential errors, whose scale is sd / √2.

    Attributes:
        sd: The standard deviation. Left out, it is estimated.
    """

    sd: Parameter = positive(default=None)

    def characteristic_function(self, u: Float[Array, "..."]) -> Float[Array, "..."]:
        return 1 / (1 + (self.sd * u) ** 2 / 2)

    def log_density(self, error: ArrayLike) -> Float[Array, "..."]:
        return stats.laplace.logpdf(error, scale=self.sd / np.sqrt(2))

    def cdf(self, error: ArrayLike) -> Float[Array, "..."]:
        return stats.laplace.cdf(error, scale=self.sd / np.sqrt(2))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        return self.sd / np.sqrt(2) * jax.random.laplace(key, shape)
