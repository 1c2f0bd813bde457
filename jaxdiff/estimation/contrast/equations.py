"""The contrast's estimating equations, for when the noise level is unknown.

Minimising the contrast over the noise level is biased, because the sampling error of the
deconvolved moments grows with that level. So is minimising any norm of more equations than
parameters. Here the instruments and their combination come from the model's expectation of the
moments, and are held fixed: the equations then have mean zero at the truth.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from ...numerics.linear import solve_positive, whitening
from ...numerics.newton import Matrix, Vector
from ..pilot import Pilot
from .distance import Comparison, Curvature, flat_real, with_slopes
from .spectrum import Field, Mass, Moments, convolve, covariance, deconvolve

Instruments = Complex[Array, "q lags frequencies states"]

_RIDGE = 0.02  # keeps the weights from leaning on small differences between like equations


class Equations(NamedTuple):
    """Half the squared norm of one standardised equation for each parameter.

    Attributes:
        instruments: What each equation multiplies the residual by, the nodes' weights included.
    """

    comparison: Comparison
    instruments: Instruments

    def _equations(self, psi: Field, z: Vector) -> Vector:
        mass, joint = self.comparison.observed(z, self.comparison.moments)
        return flat_real(self.instruments) @ flat_real((joint - mass * psi)[None])[0]

    def residuals(self, z: Vector) -> Vector:
        return self._equations(self.comparison.predicted(z).value, z)

    def loss(self, z: Vector) -> Float[Array, ""]:
        return (self.residuals(z) ** 2).sum() / 2

    def local(self, z: Vector) -> tuple[Float[Array, ""], Vector, Matrix]:
        r, slopes = with_slopes(self.residuals, z)
        return r @ r / 2, slopes @ r, slopes @ slopes.T

    def curvature(self, z: Vector) -> Curvature:
        comparison = self.comparison

        def residuals(z: Vector) -> tuple[Array, Field, Array]:
            psi, errors = comparison.predicted(z)
            exact = self._equations(psi, z)
            changes = [self._equations(psi + error, z) - exact for error in errors]
            return exact, psi, jnp.column_stack([jnp.zeros((len(z), 0)), *changes])

        (r, psi, changes), (slopes, _, _) = with_slopes(residuals, z)
        hessian = slopes @ slopes.T
        gradient_cov = slopes @ spread(comparison, z, psi, self.instruments) @ slopes.T
        # The weights were fitted to this sample's covariance, which therefore flatters them.
        lags = comparison.nodes.lags
        gradient_cov *= (
            1 + 1.5 * len(z) * (len(lags) - 1) * (3 * lags.max()) / comparison.series.count
        )
        return Curvature(r @ r / 2, slopes @ r, hessian, hessian, gradient_cov, slopes @ changes)


def by_lag(
    instruments: Instruments, psi: Field, mass: Mass, joint: Field
) -> Float[Array, "q lags"]:
    """Each lag's share of each instrument's equation."""
    return (jnp.conj(instruments) * (joint - mass * psi)).real.sum((2, 3))


def spread(
    comparison: Comparison, z: Vector, psi: Field, instruments: Instruments, each_lag: bool = False
) -> Float[Array, "equations equations"]:
    """The covariance of the instruments' equations, or of each lag's share of them."""

    def totals(moments: Moments) -> Array:
        return by_lag(instruments, psi, *comparison.observed(z, moments)).sum(1)

    kernel = jax.jacrev(totals)(comparison.moments)
    return covariance(kernel, comparison.series, comparison.nodes, each_lag=each_lag)


def expected_slopes(
    comparison: Comparison, z: Vector, psi: Field, slopes: Instruments, instruments: Instruments
) -> Float[Array, "p equations"]:
    """How each lag's equations would change with `z`, were the data just as the model expects."""
    space, nodes = comparison.space, comparison.nodes
    mass, noise = comparison.observed(z, comparison.moments)[0], space.unpack(z)[1]
    # The ripples in the deconvolved mass are sampling error, which must not steer the weights.
    width = jnp.maximum(nodes.x[1] - nodes.x[0], 0.0 if noise is None else noise.level) * 0.7
    kernel = jax.nn.softmax(-(((nodes.x[:, None] - nodes.x) / width) ** 2) / 2)
    mass = mass @ kernel
    expected = None if noise is None else convolve(mass, mass * psi, nodes, noise)

    def equations(change: Vector) -> Array:
        seen = mass, mass * psi
        if expected is not None and space.is_noise.any():
            seen = deconvolve(expected, nodes, space.unpack(z + change)[1])
        return by_lag(instruments, psi + jnp.tensordot(change, slopes, 1), *seen).ravel()

    return with_slopes(equations, jnp.zeros_like(z))[1]


def best_instruments(comparison: Comparison, pilot: Pilot, z: Vector) -> Instruments:
    """The best combination, near `z`, of each lag's equations for the model and for the noise."""
    psi, slopes = with_slopes(lambda z: comparison.predicted(z).value, z)
    nodes, is_noise = comparison.nodes, comparison.space.is_noise
    v = nodes.v.values
    gradient = jnp.asarray(jnp.gradient(psi, axis=-1)) / (nodes.x[1] - nodes.x[0])
    # What the residual gains as the noise variance does, if the state is about normal.
    score = (pilot.centre - nodes.x) / pilot.spread**2
    blur = v**2 * psi - 1j * v * gradient - score * (gradient + 1j * v * psi)
    for_noise = jnp.stack([blur * v ** (2 * k) for k in range(is_noise.sum())])
    candidates = nodes.weights * jnp.concatenate([slopes[~is_noise], for_noise])

    cov = spread(comparison, z, psi, candidates, each_lag=True)
    ridged = cov + jnp.diag(_RIDGE * jnp.diag(cov) + 1e-250)
    mix = solve_positive(ridged, expected_slopes(comparison, z, psi, slopes, candidates).T).T
    mixed = comparison.series.count * mix @ cov @ mix.T
    mix = whitening(mixed + jnp.diag(1e-12 * jnp.diag(mixed) + 1e-250)) @ mix
    mix = mix.reshape(len(z), *candidates.shape[:2])
    return jnp.einsum("pql,qlvx->plvx", mix, candidates)
