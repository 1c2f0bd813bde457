import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import betainc
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..fields import Parameter, bounded, positive
from .noise import Noise


class StudentT(Noise):
    """Heavy-tailed errors: Student's t law, scaled to a given standard deviation.

    Attributes:
        sd: The standard deviation. Left out, it is estimated.
        df: The degrees of freedom, above 2. Left out, it is estimated.
    """

    sd: Parameter = positive(default=None)
    df: Parameter = bounded(2.0, np.inf, default=None)

    has_outliers = True

    @property
    def _scale(self) -> Float[Array, ""]:
        return self.sd * jnp.sqrt(1 - 2 / self.df)

    def characteristic_function(self, u: Float[Array, "..."]) -> Float[Array, "..."]:
        # A normal whose precision is a gamma variable: integrate over its logarithm.
        shape = self.df / 2
        log_precision = jnp.linspace(
            -7 / jnp.sqrt(shape) - 12 / shape, jnp.log1p(8 / jnp.sqrt(shape) + 16 / shape), 64
        )
        weights = jax.nn.softmax(shape * (log_precision - jnp.exp(log_precision)))
        return jnp.exp(-((self._scale * u)[..., None] ** 2) / 2 * jnp.exp(-log_precision)) @ weights

    def log_density(self, error: ArrayLike) -> Float[Array, "..."]:
        return stats.t.logpdf(error, self.df, scale=self._scale)

    def cdf(self, error: ArrayLike) -> Float[Array, "..."]:
        tail = betainc(self.df / 2, 0.5, self.df / (self.df + (error / self._scale) ** 2)) / 2
        return jnp.where(jnp.asarray(error) > 0, 1 - tail, tail)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        return self._scale * jax.random.t(key, self.df, shape)
