"""Inference from ratios of likelihoods: profile intervals, and the test for noise."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from ..estimation.likelihood import Likelihood
from ..estimation.parameters import NOISE_SD, ParameterSpace
from ..estimation.plan import refit
from ..estimation.refining import NegativeLoglik
from ..estimation.search import descend
from ..estimation.solution import Solution
from ..numerics.batching import take
from ..numerics.optimise import ONE
from ..status import Status
from .intervals import critical_value
from .states import likelihood_at

_FURTHEST = 12.0  # in z: a profile still flat this far out reaches the end of the range


class NoiseTest(NamedTuple):
    """The likelihood-ratio test of "there is no noise".

    Attributes:
        statistic: Twice the log-likelihood that the noise gains.
        p_value: Its tail probability under an equal mixture of zero and a chi-square with one
            degree of freedom, which is its law when the true level is on the edge of its range.
    """

    statistic: float
    p_value: float


def noise_test(fit: Solution) -> NoiseTest:
    """Test for noise, by fitting again without it and with the same law for the first state."""
    if [name for name in fit.names if name.startswith("noise.")] != [NOISE_SD]:
        raise ValueError(
            "The test needs a fit whose one unknown in the noise is its level, such as "
            "noise=Gaussian() or StudentT(df=4)."
        )
    noisy: Any = _by_likelihood(fit)
    series, model, statistic = noisy.data, noisy.model, 0.0
    repeats = series.steps is not None and (series.steps == 0).any()
    if repeats or np.any(model.support.clearance(series.y) <= 0):
        return NoiseTest(np.inf, 0.0)  # without noise, such data cannot occur
    if noisy.status != Status.NOISE_AT_ZERO:
        leaves = jax.tree.leaves(noisy.space.template)
        held = [s for s in noisy.space.slots if not s.free and not s.name.startswith("noise.")]
        space = ParameterSpace.of(model, None, {slot.name: leaves[slot.leaf] for slot in held})
        space = space._replace(has_start=noisy.space.has_start)
        initial: Any = "stationary" if noisy.method.found.stationary else "flat"
        null = refit(
            dataclasses.replace(noisy, names=space.names, space=space),
            method=Likelihood(noisy.method.transition, initial=initial),
        )
        # A maximum at the edge of a parameter's range is a maximum all the same.
        if not (null.converged or null.status == Status.NOT_IDENTIFIED):
            raise ValueError(f"The fit without noise failed. {null.advice}")
        statistic = max(2 * float(noisy.loglik - null.loglik), 0.0)
    return NoiseTest(
        statistic, float(scipy.special.chdtrc(1, statistic) / 2) if statistic > 0 else 1.0
    )


def profile_interval(fit: Solution, name: str, level: float = 0.95) -> tuple[float, float]:
    """The values of one parameter that a likelihood-ratio test does not reject.

    Unlike the normal interval it follows the likelihood's asymmetry, which matters in short
    series and near an edge. It takes the model as true.
    """
    if name not in fit.names:
        raise ValueError(f"{name!r} is not among the estimated parameters, {fit.names}.")
    fit, critical = _by_likelihood(fit), critical_value(level)
    peak = float(np.asarray(fit.loglik))
    criterion, index = likelihood_at(fit), fit.names.index(name)
    space, zero = take(criterion.problem.space, 0), np.zeros(len(fit.names))
    held, values, slopes = np.arange(len(zero)) == index, space.values(zero), space.slopes(zero)
    if fit.estimate[index] == 0 and name == NOISE_SD:
        stride = float(np.log(fit.edge_se / values[index] ** 2) / 2)
    else:
        stride = min(float(np.sqrt(fit.cov[index, index]) / slopes[index]), 1.0)

    def end(side: int) -> float:
        visited = {0.0: zero}

        @functools.cache
        def excess(distance: float) -> float:
            if distance == 0:
                return -critical
            start = visited[max(nearer for nearer in visited if nearer < distance)]
            loglik, visited[distance] = _profile(
                criterion, held, np.where(held, side * distance, start)
            )
            return float(np.sqrt(max(2 * (peak - loglik), 0.0))) - critical

        near, far = 0.0, abs(stride)
        while excess(far) < 0:
            if far > _FURTHEST + abs(stride):
                span = fit.space.ranges[index]
                return span.low if side < 0 else span.high
            near, far = far, far + min(far, 1.0 + near / 4)
        root = scipy.optimize.brentq(excess, near, far, xtol=1e-3 * (far - near))
        return float(space.values(held * side * root)[index])

    return 0.0 if fit.estimate[index] == 0 and name == NOISE_SD else end(-1), end(1)


def _by_likelihood(fit: Solution) -> Solution:
    if not isinstance(fit.method, Likelihood):
        fit = refit(fit, method=Likelihood())
    if not fit.converged:
        raise ValueError(f"The fit did not converge. {fit.advice}")
    return fit


@np.errstate(all="ignore")
def _profile(criterion: NegativeLoglik, held: Any, start: Any) -> tuple[float, np.ndarray]:
    """The highest log-likelihood with one coordinate held, on nodes that resolve it."""
    minimum, assessment = take(
        descend(criterion, start[None], ONE, free=~held, to_beat=-np.inf)[0], 0
    )
    if not np.isfinite(minimum.value):
        return -1e100, start
    if assessment.status == Status.UNRESOLVED:
        raise ValueError(Status.UNRESOLVED.advice)
    return -float(assessment.information.value), minimum.z
