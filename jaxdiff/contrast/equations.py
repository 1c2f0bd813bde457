"""The contrast's estimating equations, for when the noise level is unknown.

Minimising the contrast over the noise level is biased, because the sampling error of the
deconvolved summary grows with that level. So is minimising any norm of more equations than
parameters. Here the instruments and their combination come from the model's expectation of the
summary, and are held fixed: the equations then have mean zero at the truth.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from ..estimating import Assessment, Criterion
from ..numerics.driver import Matrix, Vector, least_squares
from ..numerics.linear import solve_positive, whitening
from ..parameters import NOISE_SD
from ..sketch import Sketch
from .distance import Comparison, flat_real, with_slopes
from .summary import Field, Mass, Summary, convolve, covariance, deconvolve

Instruments = Complex[Array, "q lags frequencies states"]

_RIDGE = 0.02  # keeps the weights from leaning on small differences between like equations


class Equations(Criterion):
    """Half the squared norm of one standardised equation for each parameter.

    Attributes:
        instruments: What each equation multiplies the residual by, the nodes' weights included.
    """

    count: Array
    comparison: Comparison
    instruments: Instruments

    def _equations(self, psi: Field, z: Vector) -> Vector:
        mass, joint = self.comparison.observed(z, self.comparison.summary)
        return flat_real(self.instruments) @ flat_real((joint - mass * psi)[None])[0]

    def residuals(self, z: Vector) -> Vector:
        return self._equations(self.comparison.predicted(z).value, z)

    def loss(self, z: Vector) -> Float[Array, ""]:
        return (self.residuals(z) ** 2).sum() / 2

    def local(self, z: Vector) -> tuple[Float[Array, ""], Vector, Matrix]:
        return least_squares(self.residuals, z)

    def assess(self, z: Vector, cov: str) -> Assessment:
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
        gradient_cov *= 1 + 1.5 * len(z) * (len(lags) - 1) * (3 * lags.max()) / self.count
        status = comparison.verdict(hessian, gradient_cov, slopes @ changes)
        # A unit of z, the level's logarithm, changes the noise variance by twice that variance.
        is_sd = np.array(comparison.space.names) == NOISE_SD
        variance = (comparison.space.values(z) @ is_sd) ** 2
        response = 2 * solve_positive(hessian, jnp.asarray(is_sd, dtype=float))
        at_edge = response @ (slopes @ r) > 1
        edge_se = jnp.where(
            at_edge, variance * jnp.sqrt(response @ gradient_cov @ response), jnp.nan
        )
        # The level then counts as fixed, so fold its uncertainty into the other parameters'.
        fold = jnp.eye(len(z)) - at_edge * jnp.outer(hessian @ is_sd, is_sd) / (
            is_sd @ hessian @ is_sd
        )
        hessian, gradient_cov = fold @ hessian @ fold.T, fold @ gradient_cov @ fold.T
        return Assessment(hessian, gradient_cov, status, comparison.report, edge_se=edge_se)


def by_lag(
    instruments: Instruments, psi: Field, mass: Mass, joint: Field
) -> Float[Array, "q lags"]:
    """Each lag's share of each instrument's equation."""
    return (jnp.conj(instruments) * (joint - mass * psi)).real.sum((2, 3))


def spread(
    comparison: Comparison,
    z: Vector,
    psi: Field,
    instruments: Instruments,
    *,
    each_lag: bool = False,
) -> Float[Array, "equations equations"]:
    """The covariance of the instruments' equations, or of each lag's share of them."""

    def totals(summary: Summary) -> Array:
        return by_lag(instruments, psi, *comparison.observed(z, summary)).sum(1)

    kernel = jax.jacrev(totals)(comparison.summary)
    return covariance(kernel, comparison.series, comparison.nodes, each_lag=each_lag)


def expected_slopes(
    comparison: Comparison, z: Vector, psi: Field, slopes: Instruments, instruments: Instruments
) -> Float[Array, "p equations"]:
    """How each lag's equations would change with `z`, were the data just as the model expects."""
    space, nodes = comparison.space, comparison.nodes
    mass, noise = comparison.observed(z, comparison.summary)[0], space.unpack(z)[1]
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


def for_unknown_noise(comparison: Comparison, sketch: Sketch, z: Vector) -> Equations:
    """The best combination, near `z`, of each lag's equations for the model and for the noise."""
    psi, slopes = with_slopes(lambda z: comparison.predicted(z).value, z)
    nodes, is_noise = comparison.nodes, comparison.space.is_noise
    v, gradient = (
        nodes.v.values,
        jnp.asarray(jnp.gradient(psi, axis=-1)) / (nodes.x[1] - nodes.x[0]),
    )
    # What the residual gains as the noise variance does, if the state is about normal.
    score = (sketch.centre - nodes.x) / sketch.spread**2
    blur = v**2 * psi - 1j * v * gradient - score * (gradient + 1j * v * psi)
    for_noise = jnp.stack([blur * v ** (2 * k) for k in range(is_noise.sum())])
    candidates = nodes.weights * jnp.concatenate([slopes[~is_noise], for_noise])

    cov = spread(comparison, z, psi, candidates, each_lag=True)
    ridged = cov + jnp.diag(_RIDGE * jnp.diag(cov) + 1e-250)
    mix = solve_positive(ridged, expected_slopes(comparison, z, psi, slopes, candidates).T).T
    mixed = comparison.series.count * mix @ cov @ mix.T
    mix = whitening(mixed + jnp.diag(1e-12 * jnp.diag(mixed) + 1e-250)) @ mix
    mix = mix.reshape(len(z), *candidates.shape[:2])
    return Equations(
        comparison.series.count, comparison, jnp.einsum("pql,qlvx->plvx", mix, candidates)
    )
