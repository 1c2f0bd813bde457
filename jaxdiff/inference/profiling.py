"""Inference from ratios of likelihoods: profile intervals, and the test for noise."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import optimize, stats

from ..estimating import NO_RUNG
from ..likelihood import Likelihood
from ..likelihood.criterion import NegativeLoglik
from ..numerics.compiling import compiled
from ..numerics.driver import Loss, Matrix, Vector
from ..numerics.secant import secant_descent
from ..parameters import NOISE_SD, ParameterSpace
from ..status import Status
from .derived import critical_value
from .filtering import likelihood_at
from .refitting import refit

if TYPE_CHECKING:
    from .result import Fit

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


def noise_test(fit: "Fit") -> NoiseTest:
    """Test for noise, by fitting again without it and with the same law for the first state."""
    if [name for name in fit.names if name.startswith("noise.")] != [NOISE_SD]:
        raise ValueError(
            "The test needs a fit whose one unknown in the noise is its level, such as "
            "noise=Gaussian() or StudentT(df=4)."
        )
    noisy: Any = _by_likelihood(fit)
    series, model, statistic = noisy.data, noisy.model, 0.0
    repeats = series.steps is not None and (series.steps[:, 1:] == 0).any()
    if repeats or np.any(model.support.clearance(series.y) <= 0):
        return NoiseTest(np.inf, 0.0)  # without noise, such data cannot occur
    if noisy.status != Status.NOISE_AT_ZERO:
        leaves = jax.tree.leaves(noisy.space.template)
        held = [s for s in noisy.space.slots if not s.free and not s.name.startswith("noise.")]
        space = ParameterSpace.of(model, None, {slot.name: leaves[slot.leaf] for slot in held})
        space = dataclasses.replace(space, has_start=noisy.space.has_start)
        initial: Any = "stationary" if noisy.method.found.stationary else "flat"
        null = refit(
            dataclasses.replace(noisy, names=space.names, space=space),
            method=Likelihood(noisy.method.transition, initial=initial),
        )
        # A maximum at the edge of a parameter's range is a maximum all the same.
        if not (null.converged or null.status == Status.NOT_IDENTIFIED):
            raise ValueError(f"The fit without noise failed. {null.advice}")
        statistic = max(2 * float(noisy.loglik - null.loglik), 0.0)
    return NoiseTest(statistic, float(stats.chi2.sf(statistic, 1) / 2) if statistic > 0 else 1.0)


def profile_interval(fit: "Fit", name: str, level: float = 0.95) -> tuple[float, float]:
    """The values of one parameter that a likelihood-ratio test does not reject.

    Unlike the normal interval it follows the likelihood's asymmetry, which matters in short
    series and near an edge. It takes the model as true.
    """
    if name not in fit.names:
        raise ValueError(f"{name!r} is not among the estimated parameters, {fit.names}.")
    fit, critical = _by_likelihood(fit), critical_value(level)
    peak = float(np.asarray(fit.loglik))
    criterion, index = likelihood_at(fit), fit.names.index(name)
    held, zero = np.arange(len(fit.names)) == index, jnp.zeros(len(fit.names))
    values, slopes = criterion.space.values(zero), criterion.space.slopes(zero)
    if fit.estimate[index] == 0 and name == NOISE_SD:
        stride = float(np.log(fit.edge_se / values[index] ** 2) / 2)
    else:
        stride = min(float(np.sqrt(fit.cov[index, index]) / slopes[index]), 1.0)

    def end(side: int) -> float:
        visited = {0.0: np.asarray(zero)}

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
        root = optimize.brentq(excess, near, far, xtol=1e-3 * (far - near))
        return float(criterion.space.values(held * side * root)[index])

    return 0.0 if fit.estimate[index] == 0 and name == NOISE_SD else end(-1), end(1)


def _by_likelihood(fit: "Fit") -> "Fit":
    if not isinstance(fit.method, Likelihood):
        fit = refit(dataclasses.replace(fit, cov_kind=None), method=Likelihood())
    if not fit.converged:
        raise ValueError(f"The fit did not converge. {fit.advice}")
    return fit


def _profile(criterion: NegativeLoglik, held: Any, start: Any) -> tuple[float, np.ndarray]:
    """The highest log-likelihood with one coordinate held, on nodes that resolve it."""
    while True:
        loglik, z, resolved, findings = _held_maximum(criterion, held, start)
        if resolved:
            return float(loglik) if np.isfinite(loglik) else -1e100, np.asarray(z)
        if (rung := criterion.method.rung_after(findings)) == NO_RUNG:
            raise ValueError(Status.UNRESOLVED.advice)
        criterion = dataclasses.replace(criterion, method=criterion.method.at_rung(int(rung)))


class _Held(Loss):
    """A loss that does not see some of its coordinates move."""

    count: Array
    inner: NegativeLoglik
    held: Bool[Array, " p"]

    def loss(self, z: Vector) -> Float[Array, ""]:
        return self.inner.loss(jnp.where(self.held, jax.lax.stop_gradient(z), z))

    def local(self, z: Vector) -> tuple[Float[Array, ""], Vector, Matrix]:
        value, grad, curvature = self.inner.local(z)
        crossed = self.held[:, None] | self.held
        return value, jnp.where(self.held, 0, grad), jnp.where(crossed, jnp.eye(len(z)), curvature)


@compiled
def _held_maximum(criterion: NegativeLoglik, held: Array, start: Vector) -> tuple[Any, ...]:
    minimum = secant_descent(_Held(criterion.count, criterion, held), start, criterion.powers)
    loglik = -criterion.count * minimum.value
    return loglik, minimum.z, *criterion.check(minimum.z, loglik)
