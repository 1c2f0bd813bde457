"""How smooth each curve is, by marginal likelihood.

A curve's spline coefficients have a Gaussian prior with a Matérn correlation. Its amplitude and
length are not maximised over but averaged, with their posterior weights: a maximum often lands on
"perfectly flat", and the bands would then deny every other shape.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from ..numerics.linear import solve_positive, whitening

_LENGTHS = np.array([0.1, 0.2, 0.4, 0.8, 1.6])  # as fractions of the axis
_AMPLITUDES = 2.0 ** np.arange(-4, 9)
# Half a Student law on this logarithmic grid: the tail is long, yet the mean square is finite.
_LOG_WEIGHTS = np.log(_AMPLITUDES) - 2.5 * np.log1p(_AMPLITUDES**2 / 2)


def initial_precision(size: int, fixed: tuple[float, ...]) -> Float[Array, "k k"]:
    """The precision of all coefficients: two splines, then others of precision `fixed`."""
    spline = np.linalg.inv(_correlations(size)[2])
    return block_diag(spline, spline, np.diag(fixed))


def update_precision(
    information: Float[Array, "k k"],
    pull: Float[Array, " k"],
    precision: Float[Array, "k k"],
    size: int,
) -> Float[Array, "k k"]:
    """The prior precision, given the log-likelihood pull·θ - θ·information·θ / 2."""
    correlations = _correlations(size)
    roots = np.linalg.cholesky(correlations)

    def update(own: Array, rest: Array) -> Array:
        # Integrate out the other coefficients, under their present prior.
        coupling = information[rest][:, own]
        explained = solve_positive((information + precision)[rest][:, rest], coupling).T
        curvature = roots.mT @ (information[own][:, own] - explained @ coupling) @ roots
        slope = roots.mT @ (pull[own] - explained @ pull[rest])

        def log_evidence(amplitude: Array) -> Array:
            inverse_root = jax.vmap(whitening)(jnp.eye(size) + amplitude**2 * curvature)
            fitted = amplitude * jnp.sum(inverse_root * slope[:, None], axis=-1)
            return jnp.sum(fitted**2 / 2 + jnp.log(jnp.linalg.diagonal(inverse_root)), axis=-1)

        log_weights = jax.vmap(log_evidence)(jnp.asarray(_AMPLITUDES)) + _LOG_WEIGHTS[:, None]
        # Rounding can spoil the factorisation at an amplitude far too large to matter.
        weights = jax.nn.softmax(jnp.nan_to_num(log_weights, nan=-jnp.inf), axis=None)
        covariance = jnp.einsum("al,a,lij->ij", weights, _AMPLITUDES**2, correlations)
        return solve_positive(covariance, jnp.eye(size))

    own = np.arange(2 * size).reshape(2, size)
    rest = np.stack([np.delete(np.arange(len(pull)), indices) for indices in own])
    splines = jax.vmap(update)(jnp.asarray(own), jnp.asarray(rest))
    return block_diag(*splines, precision[2 * size :, 2 * size :])


def _correlations(size: int) -> Float[np.ndarray, "lengths size size"]:
    u = np.linspace(0.0, 1.0, size)
    r = 5**0.5 * np.abs(u[:, None] - u) / _LENGTHS[:, None, None]
    return (1 + r + r**2 / 3) * np.exp(-r)
