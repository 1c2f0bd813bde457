"""Fisher scoring, with the smoothness chosen afresh at every step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..numerics.linear import solve_positive
from . import quasi_likelihood, smoothness
from .blocks import Blocks
from .chunks import over_chunks
from .cumulants import RUNGS, nearest_rung, step_cumulants
from .family import FIXED_PRECISION, Family
from .filtering import Dynamics, Filter
from .quasi_likelihood import Evidence

_MAX_STEPS = 60
_TOLERANCE = 0.05  # squared length of the last step, in standard errors
_LONGEST_MOVE = 1.5  # of log σ², in one step
_SLACK = 1.0  # the score is not quite the quasi-likelihood's gradient, so a good step may lose this


class Optimum(NamedTuple):
    theta: Float[Array, " k"]
    covariance: Float[Array, "k k"]
    visits: Float[Array, " nodes"]
    converged: Bool[Array, ""]


class _Search(NamedTuple):
    theta: Array
    evidence: Evidence
    dispersion: Array
    precision: Array
    covariance: Array
    step: Array
    fraction: Array
    decrement: Array
    iteration: Array


def maximise(family: Family, filter_: Filter, blocks: Blocks) -> Optimum:
    drift_basis = family.drift_basis(filter_.nodes)
    variance_basis = family.log_variance_basis(filter_.nodes)
    rungs = _rungs_needed(blocks, filter_.step)
    centre, log_spline = family.prior_mean(), slice(family.size, 2 * family.size)

    def dynamics(theta: Array, orders: int) -> Dynamics:
        drift, variance = drift_basis @ theta, jnp.exp(variance_basis @ theta)
        cumulants = step_cumulants(filter_.nodes, drift, variance, filter_.step, rungs, orders)
        return Dynamics(cumulants, family.noise_variance(theta))

    def advance(search: _Search) -> _Search:
        def merit(theta: Array, evidence: Evidence) -> Array:
            penalty = (theta - centre) @ search.precision @ (theta - centre) / 2
            return evidence.loglik / search.dispersion - penalty

        trial = search.theta + search.fraction * search.step
        value, jacobian = dynamics(trial, 4), jax.jacfwd(dynamics)(trial, 2)
        new = (trial, quasi_likelihood.evidence(filter_, blocks, value, jacobian))
        old = (search.theta, search.evidence)
        better = (merit(*new) > merit(*old) - _SLACK) & jnp.isfinite(new[1].information).all()
        theta, evidence = jax.tree.map(lambda a, b: jnp.where(better, a, b), new, old)

        # Heavy-tailed residuals carry less information than Gaussian ones would.
        expected = jnp.diag(evidence.information)[log_spline].sum()
        dispersion = jnp.maximum(evidence.score_squares[log_spline].sum() / expected, 1.0)
        information = evidence.information / dispersion
        pull = evidence.score / dispersion + information @ (theta - centre)
        precision = smoothness.update_precision(information, pull, search.precision, family.size)
        covariance = solve_positive(information + precision, jnp.eye(len(theta)))
        target = centre + covariance @ pull
        # The nearest point at which the noise variance is not negative.
        target -= covariance[-1] * jnp.minimum(target[-1], 0.0) / covariance[-1, -1]

        step = target - theta
        gradient = (information + precision) @ step
        overshot = gradient @ search.step < -0.5 * gradient @ step  # this step turns back
        growth = jnp.where(better, jnp.where(overshot, 0.5, 1.5), 0.3)
        safe = jnp.minimum(_LONGEST_MOVE / jnp.max(jnp.abs(variance_basis @ step)), 1.0)
        return _Search(
            theta=theta,
            evidence=evidence,
            dispersion=dispersion,
            precision=precision,
            covariance=covariance,
            step=step,
            fraction=jnp.minimum(safe, growth * search.fraction),
            decrement=gradient @ step,
            iteration=search.iteration + 1,
        )

    def unfinished(search: _Search) -> Array:
        moving = search.fraction * search.decrement > _TOLERANCE
        return moving & (search.iteration < _MAX_STEPS)

    zeros, one = jnp.zeros_like(centre), jnp.ones(())
    square = jnp.outer(zeros, zeros)
    nothing = Evidence(-jnp.inf * one, zeros, square, zeros, jnp.zeros_like(filter_.nodes))
    precision = smoothness.initial_precision(family.size, FIXED_PRECISION)
    start = _Search(family.start(), nothing, one, precision, square, zeros, one, one, jnp.array(0))
    end = jax.lax.while_loop(unfinished, advance, start)
    theta = end.theta + end.fraction * end.step
    return Optimum(theta, end.covariance, end.evidence.visits, end.decrement < 1)


def _rungs_needed(blocks: Blocks, step: Array) -> Array:
    def longest(index: Array) -> Array:
        steps = blocks.take(index).gap / step
        return jnp.max(steps, where=steps <= RUNGS[-1], initial=0.0)

    return nearest_rung(over_chunks(longest, blocks.total, 1024, jnp.maximum)) + 1
