"""How smooth each curve is, by marginal likelihood.

A curve's spline coefficients have a Gaussian prior with a Matérn correlation. Its amplitude and
length are not maximised over but averaged, with their posterior weights: a maximum often lands on
"perfectly flat", and the bands would then deny every other shape.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag, solve_triangular
from jaxtyping import Array, Float

_LENGTHS = np.array([0.1, 0.2, 0.4, 0.8, 1.6])  # as fractions of the axis
_AMPLITUDES = 2.0 ** np.arange(-5, 9)
# Half-Cauchy weights, on this logarithmic grid.
_LOG_WEIGHTS = np.log(_AMPLITUDES / (1 + _AMPLITUDES**2))


def initial_prior(size: int) -> Float[Array, "2 size size"]:
    return jnp.asarray(np.stack([_correlations(size)[2]] * 2))


def prior_precision(
    prior: Float[Array, "2 size size"], fixed: Float[Array, " rest"]
) -> Float[Array, "k k"]:
    """The precision of all coefficients: two splines, then others of precision `fixed`."""
    return block_diag(*jnp.linalg.inv(prior), jnp.diag(fixed))


def update_prior(
    information: Float[Array, "k k"],
    pull: Float[Array, " k"],
    precision: Float[Array, "k k"],
    size: int,
) -> Float[Array, "2 size size"]:
    """Each spline's prior covariance, given the log-likelihood pull·θ - θ·information·θ / 2."""
    correlations = _correlations(size)
    roots = np.linalg.cholesky(correlations)

    def update(own: Array, rest: Array) -> Array:
        # Integrate out the other coefficients, under their present prior.
        coupling = information[rest][:, own]
        explained = jnp.linalg.solve((information + precision)[rest][:, rest], coupling).T
        curvature = roots.mT @ (information[own][:, own] - explained @ coupling) @ roots
        slope = roots.mT @ (pull[own] - explained @ pull[rest])

        def log_evidence(amplitude: Array) -> Array:
            factor = jnp.linalg.cholesky(jnp.eye(size) + amplitude**2 * curvature)
            fitted = solve_triangular(factor, amplitude * slope[..., None], lower=True)[..., 0]
            return jnp.sum(fitted**2 / 2 - jnp.log(jnp.linalg.diagonal(factor)), axis=-1)

        log_weights = jax.vmap(log_evidence)(_AMPLITUDES) + _LOG_WEIGHTS[:, None]
        # Rounding can spoil the factorisation at an amplitude far too large to matter.
        weights = jax.nn.softmax(jnp.nan_to_num(log_weights, nan=-jnp.inf), axis=None)
        return jnp.einsum("al,a,lij->ij", weights, _AMPLITUDES**2, correlations)

    own = np.arange(2 * size).reshape(2, size)
    rest = np.stack([np.delete(np.arange(len(pull)), indices) for indices in own])
    return jax.vmap(update)(own, rest)


def _correlations(size: int) -> Float[np.ndarray, "lengths size size"]:
    u = np.linspace(0.0, 1.0, size)
    r = 5**0.5 * np.abs(u[:, None] - u) / _LENGTHS[:, None, None]
    return (1 + r + r**2 / 3) * np.exp(-r)
