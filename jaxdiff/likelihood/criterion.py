"""The negative log-likelihood of one problem, and what is known at its minimum."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..estimating import Assessment, Criterion
from ..models import Diffusion
from ..numerics.driver import Matrix, Vector
from ..numerics.linear import solve_positive
from ..numerics.sandwich import long_run_variance
from ..numerics.tracing import frozen
from ..parameters import NOISE_SD, ParameterSpace
from ..sketch import Sketch
from ..status import Status
from .grid import Grid
from .initial import Initial
from .ladder import Demands, Layout, Survey
from .posterior import Posterior
from .track import Errors, Track

if TYPE_CHECKING:
    from .method import Likelihood

_TOLERANCE = 0.005  # in the log-likelihood of 2000 observations
_DIFFERENCE = 1e-5


class Findings(NamedTuple):
    """What a fit chose and measured.

    Attributes:
        stationary: Whether the first state has the stationary law, rather than a flat one.
        error: How much the log-likelihood changes on finer nodes.
        rung: The index of the layout of nodes that was used.
        demands: What the series asks of a layout at the estimate, if there is a choice.
    """

    stationary: Bool[Array, "*batch"]
    error: Float[Array, "*batch"]
    rung: Int[Array, "*batch"]
    demands: Demands | None


class Probe(NamedTuple):
    """The gradient at each point of a stencil; the scores and log-likelihood at the last."""

    gradients: Float[Array, "p+1 p"]
    scores: Float[Array, "p rows"]
    loglik: Float[Array, ""]

    @classmethod
    def blank(cls, size: int, rows: int) -> Self:
        return cls(jnp.zeros((size + 1, size)), jnp.zeros((size, rows)), jnp.array(jnp.nan))

    def extended(self, scores: Array, terms: Array) -> "Probe":
        return Probe(jnp.vstack([self.gradients[1:], scores.sum(1)]), scores, terms.sum())


class NegativeLoglik(Criterion):
    """The mean negative log-likelihood. Its nodes are placed anew for each `z`.

    Attributes:
        probe: `probed` at the minimum, if the search has already worked it out.
    """

    count: Int[Array, ""]
    method: "Likelihood"
    space: ParameterSpace
    track: Track
    sketch: Sketch
    initial: Initial
    survey: Survey | None
    probe: Probe | None = None

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return self.method.layouts

    @property
    def is_sd(self) -> Bool[np.ndarray, " p"]:
        return np.array(self.space.names) == NOISE_SD

    @property
    def powers(self) -> Int[np.ndarray, " p"]:
        """The power of each parameter that the loss is most nearly quadratic in, or else 0."""
        one_sided = [not (span.is_real or span.is_finite) for span in self.space.ranges]
        return 2 * self.is_sd + (self.space.in_drift_alone & one_sided)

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
        return self.local_from(*self.scores(z))

    def local_from(self, scores: Array, terms: Array) -> tuple[Float[Array, ""], Vector, Matrix]:
        count = self.count
        return -terms.sum() / count, -scores.sum(1) / count, scores @ scores.T / count

    def outgrown(self, z: Vector) -> Bool[Array, ""]:
        """Whether the noise has become far too narrow for a grid that only reads it at nodes."""
        layout = self.layouts[self.method.rung]
        fixed_noise = self.survey is None or not self.is_sd.any()
        if fixed_noise or not isinstance(layout, Grid) or layout.integrated:
            return jnp.array(False)
        assert self.survey is not None
        return Demands.of(*self.unpack(z), self.track, self.survey).nodes > 1.6 * layout.nodes

    def noise_share(self, z: Vector) -> Float[Array, ""]:
        """The estimated noise variance, over the variance of a step of the state."""
        return (self.space.values(z) @ self.is_sd) ** 2 / self.step_variance

    @property
    def step_variance(self) -> Float[Array, ""]:
        return self.sketch.step_variance(jnp.mean(self.track.steps))

    def _shares(self, z: Vector) -> tuple[Array, Array, Array]:
        """The noise's share; that from which it is differenced; and its growth in doing so.

        The likelihood is smooth in the noise variance right down to zero, but flat there in its
        logarithm z. So it is differenced in the variance, from no nearer zero than a floor.
        """
        share = self.noise_share(z) if self.is_sd.any() else jnp.ones(())
        base_share = jnp.maximum(share, 1e-5)
        return share, base_share, _DIFFERENCE * (1 + 10 / base_share)

    def stencil(self, z: Vector) -> Float[Array, "p+1 p"]:
        """A small move in each coordinate from a base at `z`, and then the base.

        The Hessian by differences of the gradient is as fast as by a second differentiation,
        needs a fraction of the memory, and is no more to compile.
        """
        share, base_share, growth = self._shares(z)
        moves = jnp.where(self.is_sd, jnp.log1p(growth) / 2, _DIFFERENCE)
        return z + self.is_sd * jnp.log(base_share / share) / 2 + np.eye(len(z) + 1, len(z)) * moves

    def probed(self, z: Vector) -> Probe:
        def visit(probe: Probe, point: Vector) -> tuple[Probe, None]:
            return probe.extended(*self.scores(point)), None

        return jax.lax.scan(visit, Probe.blank(len(z), self.track.y.size), self.stencil(z))[0]

    def assess(self, z: Vector, cov: str) -> Assessment:
        share, base_share, growth = self._shares(z)
        gradients, scores, loglik = self.probe or self.probed(z)
        stretched = self.space.slopes(z + _DIFFERENCE) / self.space.slopes(z) - 1
        stretched = jnp.diag(jnp.where(self.is_sd, growth, stretched))
        gradient, moved = gradients[-1], gradients[:-1] / (1 + stretched)
        hessian = (gradient - moved) / jnp.where(self.is_sd, growth / 2, _DIFFERENCE)[:, None]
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
        resolved, findings = self.check(self.stencil(z)[-1], loglik)
        loglik += gradient @ self.is_sd * (share / base_share - 1) / 2

        method = dataclasses.replace(self.method, found=findings, rung=0)
        stretch = jnp.where(self.is_sd & ~at_edge, share / base_share, 1.0)
        scale = jnp.outer(stretch, stretch) / self.count
        status = jnp.where(resolved, Status.CONVERGED, Status.UNRESOLVED)
        return Assessment(
            hessian * scale, variance * scale / self.count, status, method, loglik, edge_se
        )

    def _score_variance(self, scores: Array, hessian: Matrix, outer: Matrix) -> Matrix:
        centred = jnp.where(
            self.track.observed.reshape(-1, 1), scores.T - scores.sum(1) / self.count, 0
        )
        measured = long_run_variance(centred, self.count, 0)
        # A few dozen scores cannot measure their own variance, so the model's counts as well.
        trust = self.count / (self.count + 5 * len(hessian))
        assumed = jnp.where(jnp.isfinite(_inverse(hessian)).all(), hessian, outer)
        return trust * measured + (1 - trust) * assumed

    def check(self, z: Vector, loglik: Array) -> tuple[Bool[Array, ""], Findings]:
        """Whether `loglik` stays put on finer nodes."""
        finer, demands = self.layouts[self.method.rung].finer, None
        error = jnp.zeros(()) if finer is None else jnp.abs(self.terms(z, finer).sum() - loglik)
        resolved = error <= _TOLERANCE * jnp.maximum(self.count / 2000, 1.0)
        # No layout mends a model that is not finite where the data are: the core reports that.
        model = self.unpack(jnp.zeros_like(z))[0]
        x = model.support.clip(self.sketch.bins.level, 0.01 * self.sketch.spread)
        broken = ~jnp.isfinite(model.drift_at(x) / model.volatility_at(x)).all()
        if self.survey is not None:
            resolved &= ~self.outgrown(z)
            near = self.unpack(jnp.where(jnp.isfinite(loglik), z, 0.0))
            demands = Demands.of(*near, self.track, self.survey)
        stationary, rung = jnp.asarray(self.initial.stationary), jnp.array(self.method.rung)
        findings = Findings(stationary, error, rung, demands)
        return resolved | (broken & ~jnp.isfinite(loglik)), frozen(findings)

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


def _inverse(matrix: Matrix) -> Matrix:
    return solve_positive(matrix, jnp.eye(len(matrix)))
