"""Fisher scoring on the penalised quasi-likelihood, in turn with the choice of the smoothness."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..numerics.linear import solve_positive
from ..numerics.newton import SLACK
from ..numerics.optimise import Local, Loss, Mask, Vectors, decrements, minimise
from ..numerics.tracing import iterate, select
from . import smoothness
from .family import FIXED_PRECISION
from .quasi_likelihood import QuasiLikelihood, Scores

_MOST_STEPS = 80
_TOLERANCE = 0.3  # squared length of the last step, in standard errors
_ROUGH = 0.1  # the share of that length which a round may leave, as the smoothness will change
_DRIFT_UNIT = 16.0  # the optimiser's steps are short, and the drift may be many times the pilot's


class Mode(NamedTuple):
    """The last round went from `origin`, a squared distance of `decrement` standard errors away."""

    theta: Float[Array, " k"]
    origin: Float[Array, " k"]
    precision: Float[Array, "k k"]
    information: Float[Array, "k k"]
    visits: Float[Array, " nodes"]
    decrement: Float[Array, ""]
    steps: Int[Array, ""]

    @property
    def covariance(self) -> Float[Array, "k k"]:
        return solve_positive(self.information + self.precision, jnp.eye(len(self.theta)))


class _Penalised(Loss):
    """The loss at one smoothness and dispersion, for a batch of one.

    Its coordinates are the moves from `origin`, the last in the logarithm of the noise level.
    """

    likelihood: QuasiLikelihood
    precision: Float[Array, "k k"]
    dispersion: Float[Array, ""]
    origin: Float[Array, " k"]
    at_origin: Scores

    def theta(self, z: Vectors) -> Float[Array, " k"]:
        moves = z[0] * np.where(self.likelihood.family.is_drift, _DRIFT_UNIT, 1.0)
        return (self.origin + moves).at[-1].set(self.origin[-1] * jnp.exp(2 * moves[-1]))

    def local(self, z: Vectors, active: Mask) -> Local:
        def moved() -> Scores:
            return self.likelihood.scores(self.theta(z))

        return self.given(z, jax.lax.cond(z.any(), moved, lambda: self.at_origin))

    def given(self, z: Vectors, scores: Scores) -> Local:
        theta, slopes = jax.jvp(self.theta, (z,), (jnp.ones_like(z),))
        offset = theta - self.likelihood.family.prior_mean()
        value = offset @ self.precision @ offset / 2 - scores.loglik / self.dispersion
        grad = (self.precision @ offset - scores.score / self.dispersion) * slopes
        curvature = (self.precision + scores.information / self.dispersion) * slopes
        # The score is not quite the gradient, so a good step may lose one unit, not just `SLACK`.
        return SLACK * value[None], grad[None], (slopes[:, None] * curvature)[None]


def maximise(likelihood: QuasiLikelihood) -> Mode:
    """The coefficients' posterior mode, under the smoothness that their scores there favour."""
    family = likelihood.family
    start, log_spline = family.start(), slice(family.size, 2 * family.size)
    is_noise = np.arange(len(start))[None] == len(start) - 1
    powers, free = 2.0 * is_noise, ~is_noise | (family.known_noise is None)

    def advance(last: Mode) -> Mode:
        scores, zero = likelihood.scores(last.theta), jnp.zeros_like(last.theta)[None]
        # Heavy-tailed residuals carry less information than Gaussian ones would.
        expected = jnp.diag(scores.information)[log_spline].sum()
        dispersion = jnp.maximum(scores.squares[log_spline].sum() / expected, 1.0)
        information = scores.information / dispersion
        pull = scores.score / dispersion + information @ (last.theta - family.prior_mean())
        precision = smoothness.update_precision(information, pull, last.precision, family.size)

        loss = _Penalised(likelihood, precision, dispersion, last.theta, scores)
        decrement = decrements(loss.given(zero, scores), powers, free)[0]
        tolerance = jnp.maximum(_ROUGH * decrement, _TOLERANCE)
        found = minimise(
            loss, zero, jnp.ones(1, bool), powers=powers, free=free, tolerance=tolerance
        )
        theta, steps = loss.theta(found.z), last.steps + found.steps[0]
        mode = Mode(theta, last.theta, precision, information, scores.visits, decrement, steps)
        # A round's last step is taken on trust, and may land where the filter fails.
        retreat = last._replace(theta=(last.theta + last.origin) / 2, steps=steps)
        return select(jnp.isfinite(decrement) | (last.steps == 0), mode, retreat)

    precision = smoothness.initial_precision(family.size, FIXED_PRECISION)
    visits = jnp.zeros_like(likelihood.filter.nodes)
    first = Mode(start, start, precision, precision, visits, jnp.array(jnp.inf), jnp.array(0))
    return iterate(advance, first, lambda m: (m.decrement > _TOLERANCE) & (m.steps < _MOST_STEPS))
