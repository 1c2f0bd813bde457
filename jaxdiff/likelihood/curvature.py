"""The likelihood's curvature at its maximum, and the variance of its scores."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..estimating import Assessment
from ..numerics.driver import Matrix, Vector
from ..numerics.linear import solve_positive
from ..numerics.sandwich import long_run_variance
from ..status import Status

if TYPE_CHECKING:
    from .criterion import NegativeLoglik

_DIFFERENCE = 1e-5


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


def _shares(criterion: "NegativeLoglik", z: Vector) -> tuple[Array, Array, Array]:
    """The noise's share; that from which it is differenced; and its growth in doing so.

    The likelihood is smooth in the noise variance right down to zero, but flat there in its
    logarithm z. So it is differenced in the variance, from no nearer zero than a floor.
    """
    share = criterion.noise_share(z) if criterion.is_sd.any() else jnp.ones(())
    base_share = jnp.maximum(share, 1e-5)
    return share, base_share, _DIFFERENCE * (1 + 10 / base_share)


def stencil(criterion: "NegativeLoglik", z: Vector) -> Float[Array, "p+1 p"]:
    """A small move in each coordinate from a base at `z`, and then the base.

    The Hessian by differences of the gradient is as fast as by a second differentiation,
    needs a fraction of the memory, and is no more to compile.
    """
    share, base_share, growth = _shares(criterion, z)
    moves = jnp.where(criterion.is_sd, jnp.log1p(growth) / 2, _DIFFERENCE)
    return (
        z + criterion.is_sd * jnp.log(base_share / share) / 2 + np.eye(len(z) + 1, len(z)) * moves
    )


def probed(criterion: "NegativeLoglik", z: Vector) -> Probe:
    def visit(probe: Probe, point: Vector) -> tuple[Probe, None]:
        return probe.extended(*criterion.scores(point)), None

    return jax.lax.scan(visit, Probe.blank(len(z), criterion.track.y.size), stencil(criterion, z))[
        0
    ]


def assess(criterion: "NegativeLoglik", z: Vector, cov: str) -> Assessment:
    share, base_share, growth = _shares(criterion, z)
    gradients, scores, loglik = criterion.probe or probed(criterion, z)
    stretched = criterion.space.slopes(z + _DIFFERENCE) / criterion.space.slopes(z) - 1
    stretched = jnp.diag(jnp.where(criterion.is_sd, growth, stretched))
    gradient, moved = gradients[-1], gradients[:-1] / (1 + stretched)
    hessian = (gradient - moved) / jnp.where(criterion.is_sd, growth / 2, _DIFFERENCE)[:, None]
    hessian = (hessian + hessian.T) / 2

    # Differences cannot tell a flat direction from a nearly flat one, but the scores can.
    outer = scores @ scores.T
    inverse_outer = _inverse(outer)
    hessian = jnp.where((jnp.diag(inverse_outer) * jnp.diag(outer) < 1e9).all(), hessian, outer)
    variance = hessian if cov == "hessian" else _score_variance(criterion, scores, hessian, outer)

    # One unit of the noise's coordinate at `base` is twice its variance there.
    unit = 2 * base_share * criterion.step_variance
    rough_se = jnp.sqrt(jnp.diag(inverse_outer) @ criterion.is_sd)
    at_edge = criterion.is_sd.any() & (share < 1e-3) & (share < 0.04 * base_share * rough_se)
    inverse = _inverse(hessian)
    se = jnp.sqrt(jnp.diag(inverse @ variance @ inverse) @ criterion.is_sd)
    edge_se = jnp.where(at_edge, unit * jnp.where(se > 0, se, rough_se), jnp.nan)
    share = jnp.where(at_edge, 0.0, share)
    resolved, findings = criterion.check(stencil(criterion, z)[-1], loglik)
    loglik += gradient @ criterion.is_sd * (share / base_share - 1) / 2

    method = dataclasses.replace(criterion.method, found=findings, rung=0)
    stretch = jnp.where(criterion.is_sd & ~at_edge, share / base_share, 1.0)
    scale = jnp.outer(stretch, stretch) / criterion.count
    status = jnp.where(resolved, Status.CONVERGED, Status.UNRESOLVED)
    return Assessment(
        hessian * scale, variance * scale / criterion.count, status, method, loglik, edge_se
    )


def _score_variance(
    criterion: "NegativeLoglik", scores: Array, hessian: Matrix, outer: Matrix
) -> Matrix:
    centred = jnp.where(
        criterion.track.observed.reshape(-1, 1), scores.T - scores.sum(1) / criterion.count, 0
    )
    measured = long_run_variance(centred, criterion.count, 0)
    # A few dozen scores cannot measure their own variance, so the model's counts as well.
    trust = criterion.count / (criterion.count + 5 * len(hessian))
    assumed = jnp.where(jnp.isfinite(_inverse(hessian)).all(), hessian, outer)
    return trust * measured + (1 - trust) * assumed


def _inverse(matrix: Matrix) -> Matrix:
    return solve_positive(matrix, jnp.eye(len(matrix)))
