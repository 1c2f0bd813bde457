import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf
from jaxtyping import Array, ArrayLike, Complex, Float, PRNGKeyArray

from ..numerics.special import complex_gammaln
from .noise import Noise

_MEAN = -np.euler_gamma - np.log(2)


class LogChiSquare(Noise):
    """The logarithm of a squared standard normal, less its mean of -1.2704.

    In a stochastic volatility model, `log(returns**2) + 1.2704` is the log-variance plus this
    error. It is skewed, and has no parameter.
    """

    is_smooth = True

    @property
    def sd(self) -> float:
        return np.pi / np.sqrt(2)

    def characteristic_function(self, u: Float[Array, "..."]) -> Complex[Array, "..."]:
        return jnp.exp(
            1j * u * (np.log(2) - _MEAN) + complex_gammaln(0.5 + 1j * jnp.asarray(u))
        ) / np.sqrt(np.pi)

    def log_density(self, error: ArrayLike) -> Float[Array, "..."]:
        return (error + _MEAN - jnp.exp(error + _MEAN) - np.log(2 * np.pi)) / 2

    def cdf(self, error: ArrayLike) -> Float[Array, "..."]:
        return erf(jnp.exp((error + _MEAN) / 2) / np.sqrt(2))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        return jnp.log(jax.random.normal(key, shape) ** 2) - _MEAN
