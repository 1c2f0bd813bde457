"""The negative log-likelihood of one problem, and what is known at its minimum."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..estimating import Assessment, Criterion
from ..models import Diffusion
from ..numerics.driver import Matrix, Vector
from ..numerics.linear import solve_positive
from ..numerics.sandwich import long_run_variance
from ..parameters import NOISE_SD, ParameterSpace
from ..sketch import Sketch
from ..status import Status
from .initial import Initial
from .ladder import Demands, Layout, Survey
from .posterior import Posterior
from .track import Errors, Track

if TYPE_CHECKING:
    from .method import Likelihood

_TOLERANCE = 0.005  # in the log-likelihood of 2000 observations
_DIFFERENCE = 1e-5


class NegativeLoglik(Criterion):
    """The mean negative log-likelihood. Its nodes are placed anew for each `z`."""

    count: Int[Array, ""]
    method: "Likelihood"
    space: ParameterSpace
    track: Track
    sketch: Sketch
    initial: Initial
    survey: Survey | None

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return self.method.layouts

    @property
    def is_sd(self) -> Bool[np.ndarray, " p"]:
        return np.array(self.space.names) == NOISE_SD

    def unpack(self, z: Vector) -> tuple[Diffusion, Any]:
        model, noise = self.space.unpack(z)
        return model, None if noise is None else Errors(noise)

    def terms(self, z: Vector, layout: Any = None) -> Float[Array, "paths time"]:
        """The log-density of each observation, given those before it."""
        layout = layout or self.layouts[self.method.rung]
        return layout.log_terms(*self.unpack(z), self.track, self.initial)

    def scores(self, z: Vector) -> tuple[Float[Array, "p rows"], Float[Array, " rows"]]:
        """The gradient of each term, and the terms."""

        def along(direction: Vector) -> tuple[Array, Array]:
            return jax.jvp(lambda z: self.terms(z).ravel(), (z,), (direction,))[::-1]

        return jax.vmap(along, out_axes=(0, None))(jnp.eye(len(z)))

    def loss(self, z: Vector) -> Float[Array, ""]:
        return -self.terms(z).sum() / self.count

    def local(self, z: Vector) -> tuple[Float[Array, ""], Vector, Matrix]:
        scores, terms = self.scores(z)
        count = self.count
        return -terms.sum() / count, -scores.sum(1) / count, scores @ scores.T / count

    def suitable(self, z: Vector) -> Bool[Array, " layouts"]:
        """Which layouts are expected to resolve the likelihood near `z`."""
        if self.survey is None:
            return jnp.ones(len(self.layouts), bool)
        demands = Demands.of(*self.unpack(z), self.track, self.survey)
        return jnp.stack([demands.met_by(layout) for layout in self.layouts]).at[-1].set(True)

    def noise_share(self, z: Vector) -> Float[Array, ""]:
        """The estimated noise variance, over the variance of a step of the state."""
        return (self.space.values(z) @ self.is_sd) ** 2 / self.step_variance

    @property
    def step_variance(self) -> Float[Array, ""]:
        return self.sketch.step_variance(jnp.mean(self.track.steps))

    def assess(self, z: Vector, cov: str) -> Assessment:
        # The likelihood is smooth in the noise variance right down to zero, but flat there in
        # its logarithm z. So it is differenced in the variance, from no nearer zero than this.
        share = self.noise_share(z) if self.is_sd.any() else jnp.ones(())
        base_share = jnp.maximum(share, 1e-5)
        base = z + self.is_sd * jnp.log(base_share / share) / 2
        growth = _DIFFERENCE * (1 + 10 / base_share)
        moves = jnp.where(self.is_sd, jnp.log1p(growth) / 2, _DIFFERENCE)
        scores, terms, gradients = self._probe(base, moves)
        gradients = gradients.at[:, self.is_sd].divide(1 + growth * self.is_sd[:, None])
        lengths = jnp.where(self.is_sd, growth / 2, _DIFFERENCE)
        gradient = scores.sum(1)
        hessian = (gradient - gradients) / lengths[:, None]
        hessian = (hessian + hessian.T) / 2

        # Differences cannot tell a flat direction from a nearly flat one, but the scores can.
        outer = scores @ scores.T
        inverse_outer = _inverse(outer)
        hessian = jnp.where((jnp.diag(inverse_outer) * jnp.diag(outer) < 1e9).all(), hessian, outer)
        variance = hessian if cov == "hessian" else self._score_variance(scores, hessian, outer)

        # One unit of the noise's coordinate at `base` is twice its variance there.
        unit = 2 * base_share * self.step_variance
        rough_se = jnp.sqrt(jnp.diag(inverse_outer) @ self.is_sd)
        at_edge = self.is_sd.any() & (share < 1e-3) & (share < 0.04 * base_share * rough_se)
        inverse = _inverse(hessian)
        se = jnp.sqrt(jnp.diag(inverse @ variance @ inverse) @ self.is_sd)
        edge_se = jnp.where(at_edge, unit * jnp.where(se > 0, se, rough_se), jnp.nan)
        share = jnp.where(at_edge, 0.0, share)
        loglik = terms.sum() + gradient @ self.is_sd * (share / base_share - 1) / 2

        error, resolved, wanted = self.check(base, terms.sum())
        method = self.method.with_findings(
            stationary=jnp.asarray(self.initial.stationary),
            error=error,
            wanted=wanted,
        )
        stretch = jnp.where(self.is_sd & ~at_edge, share / base_share, 1.0)
        scale = jnp.outer(stretch, stretch) / self.count
        status = jnp.where(resolved, Status.CONVERGED, Status.UNRESOLVED)
        return Assessment(
            hessian * scale, variance * scale / self.count, status, method, loglik, edge_se
        )

    def _probe(self, z: Vector, moves: Vector) -> tuple[Array, Array, Matrix]:
        """The scores and terms at `z`, and the gradient after each coordinate's move.

        The Hessian by differences of this gradient is as fast as by a second differentiation,
        needs a fraction of the memory, and takes a third of the time to compile.
        """

        def visit(_: Any, move: Vector) -> tuple[tuple[Array, Array], Vector]:
            scores, terms = self.scores(z + move)
            return (scores, terms), scores.sum(1)

        rows = self.track.y.size
        blank = jnp.zeros((len(z), rows)), jnp.zeros(rows)
        (scores, terms), gradients = jax.lax.scan(
            visit, blank, jnp.vstack([jnp.diag(moves), 0 * z])
        )
        return scores, terms, gradients[:-1]

    def _score_variance(self, scores: Array, hessian: Matrix, outer: Matrix) -> Matrix:
        centred = jnp.where(
            self.track.observed.reshape(-1, 1), scores.T - scores.sum(1) / self.count, 0
        )
        measured = long_run_variance(centred, self.count, 0)
        # A few dozen scores cannot measure their own variance, so the model's counts as well.
        trust = self.count / (self.count + 5 * len(hessian))
        assumed = jnp.where(jnp.isfinite(_inverse(hessian)).all(), hessian, outer)
        return trust * measured + (1 - trust) * assumed

    def check(self, z: Vector, loglik: Array) -> tuple[Array, Array, Array]:
        """The change of `loglik` on finer nodes, whether it is small, and the next layout."""
        rung, finer = self.method.rung, self.layouts[self.method.rung].finer
        if finer is None:
            return jnp.zeros(()), jnp.array(True), jnp.array(len(self.layouts))
        error = jnp.abs(self.terms(z, finer).sum() - loglik)
        tolerance = _TOLERANCE * jnp.maximum(self.count / 2000, 1.0)
        resolved = error <= tolerance
        # No layout mends a model that is not finite where the data are: the core reports that.
        model = self.unpack(jnp.zeros_like(z))[0]
        x = model.support.clip(self.sketch.bins.level, 0.01 * self.sketch.spread)
        broken = ~jnp.isfinite(model.drift_at(x) / model.volatility_at(x)).all()
        wanted = self.next_rung(jnp.where(jnp.isfinite(loglik), z, 0.0), rung + 1)
        return error, resolved | (broken & ~jnp.isfinite(loglik)), wanted

    def posterior(self, z: Vector, levels: Array) -> Posterior:
        """The state in each row, with its quantiles at `levels`; NaN before any observation."""
        layout: Any = self.layouts[self.method.rung]
        laws = layout.posterior(*self.unpack(z), self.track, self.initial, levels)
        later = self.track.later
        begun = later | self.track.observed
        filtered, smoothed = jax.tree.map(
            lambda values: jnp.where(begun.T, values.T, jnp.nan).T, laws[:2]
        )
        residuals = jnp.where(later & self.track.observed, laws.residuals, jnp.nan)
        return Posterior(filtered, smoothed, residuals)

    def next_rung(self, z: Vector, first: int) -> Int[Array, ""]:
        """The first suitable layout from `first` on, or the number of layouts if there is none."""
        rungs = np.arange(len(self.layouts))
        return jnp.where(self.suitable(z) & (rungs >= first), rungs, len(rungs)).min()


def _inverse(matrix: Matrix) -> Matrix:
    return solve_positive(matrix, jnp.eye(len(matrix)))
