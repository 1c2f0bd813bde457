import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..fields import Parameter, positive
from .noise import Noise


class Uniform(Noise):
    """Errors spread evenly over ±√3 sd, as rounding leaves them.

    Attributes:
        sd: The standard deviation. Left out, it is estimated.
    """

    sd: Parameter = positive(default=None)

    has_jumps = True

    def characteristic_function(self, u: Float[Array, "..."]) -> Float[Array, "..."]:
        return jnp.sinc(np.sqrt(3) * self.sd * u / np.pi)

    def log_density(self, error: ArrayLike) -> Float[Array, "..."]:
        return stats.uniform.logpdf(error, -np.sqrt(3) * self.sd, np.sqrt(12) * self.sd)

    def cdf(self, error: ArrayLike) -> Float[Array, "..."]:
        return jnp.clip(0.5 + error / (np.sqrt(12) * self.sd), 0.0, 1.0)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        return np.sqrt(3) * self.sd * jax.random.uniform(key, shape, minval=-1.0)
