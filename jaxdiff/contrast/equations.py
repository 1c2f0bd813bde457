"""The contrast's estimating equations, optimally combined: for unknown noise, and to test a fit.

Minimising the contrast over the noise level is biased, because the sampling error of the
deconvolved summary grows with that level. Equations whose instruments come from the model, and
are held fixed, have mean zero at the truth whatever the level.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from ..estimating import Assessment, Criterion
from ..numerics.driver import Matrix, Vector, least_squares
from ..numerics.linear import solve_positive, whitening
from ..parameters import NOISE_SD
from ..sketch import Sketch
from .distance import Comparison, Field, with_slopes
from .summary import Summary, covariance

Instruments = Complex[Array, "q lags frequencies states"]


class Equations(Criterion):
    """Half the squared norm of the whitened equations, one for each instrument and lag."""

    comparison: Comparison
    instruments: Instruments
    whitening: Float[Array, "equations equations"]
    spread: Float[Array, "equations equations"]

    @property
    def count(self) -> Array:
        return self.comparison.series.count

    @classmethod
    def at(cls, comparison: Comparison, z: Vector, psi: Field, instruments: Instruments) -> Self:
        """Whiten by the equations' covariance at `z`, where the model predicts `psi`."""
        series, nodes = comparison.series, comparison.nodes
        instruments = nodes.weights * jnp.conj(instruments)

        def totals(summary: Summary) -> Array:
            return _moments(instruments, psi, *comparison.observed(z, summary)).sum(1)

        kernel = jax.jacrev(totals)(comparison.summary)
        spread = series.count * covariance(kernel, series, nodes, by_lag=True)
        scale = jnp.diag(spread) + 1e-250
        # The ridge discounts equations that repeat others to within the numerical error.
        return cls(comparison, instruments, whitening(spread + jnp.diag(K['ridge'] * scale)), spread)

    def _whitened(self, psi: Field, z: Vector) -> Float[Array, " equations"]:
        observed = self.comparison.observed(z, self.comparison.summary)
        return self.whitening @ _moments(self.instruments, psi, *observed).ravel()

    def residuals(self, z: Vector) -> Float[Array, " equations"]:
        return self._whitened(self.comparison.predicted(z).value, z)

    def loss(self, z: Vector) -> Float[Array, ""]:
        return (self.residuals(z) ** 2).sum() / 2

    def local(self, z: Vector) -> tuple[Float[Array, ""], Vector, Matrix]:
        return least_squares(self.residuals, z)

    def assess(self, z: Vector, cov: str) -> Assessment:
        def residuals(z: Vector) -> tuple[Array, Array]:
            psi, errors = self.comparison.predicted(z)
            exact = self._whitened(psi, z)
            return exact, jnp.stack([0 * exact, *(self._whitened(psi + e, z) - exact for e in errors)], 1)

        (r, changes), (slopes, _) = with_slopes(residuals, z)
        hessian = slopes @ slopes.T
        weights = slopes @ self.whitening
        gradient_cov = weights @ self.spread @ weights.T / self.count
        status = self.comparison.verdict(hessian, gradient_cov, slopes @ changes)
        # In z, the logarithm of the level, a unit step changes its square by twice that square.
        is_sd = np.array(self.comparison.space.names) == NOISE_SD
        inverse = solve_positive(hessian, jnp.asarray(is_sd, dtype=float))
        variance = (self.comparison.space.values(z) @ is_sd) ** 2
        wants_negative = 2 * inverse @ (slopes @ r) > 1
        edge_se = 2 * variance * jnp.sqrt(inverse @ gradient_cov @ inverse)
        return Assessment(hessian, gradient_cov, status, self.comparison.report, edge_se=jnp.where(wants_negative, edge_se, jnp.nan))

from .tuning import K


def _moments(instruments: Instruments, psi: Field, mass: Array, joint: Field) -> Float[Array, "q lags"]:
    return (instruments * (joint - mass * psi)).real.sum((2, 3))


def for_unknown_noise(comparison: Comparison, sketch: Sketch, z: Vector) -> Equations:
    """The contrast's own equations for the model, and the expected effect of more noise."""
    psi, slopes = with_slopes(lambda z: comparison.predicted(z).value, z)
    nodes, is_noise = comparison.nodes, comparison.space.is_noise
    v, step = nodes.v.values, nodes.x[1] - nodes.x[0]
    gradient = jnp.gradient(psi, axis=-1) / step
    # What the residual gains as the noise variance does, if the state is about normal.
    score = (sketch.centre - nodes.x) / sketch.spread**2
    blur = v**2 * psi - 1j * v * gradient - K['score'] * score * (gradient + 1j * v * psi)
    extra = [blur * (v * sketch.spread) ** (2 * k) for k in range(is_noise.sum())]
    return Equations.at(comparison, z, psi, jnp.concatenate([slopes[~is_noise], jnp.stack(extra)]))
