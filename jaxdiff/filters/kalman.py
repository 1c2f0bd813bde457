"""The Kalman recursion: exact for a linear model with Gaussian noise, and a guide for the rest."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float

from ..models.linear import Tangent
from ..numerics.recurrence import discounted_sums
from ..numerics.tracing import select
from ..observations.base import locate
from ..series import Series
from .base import ExactFilter, StateSpace
from .posterior import Marginals, Posterior

Rows = Float[Array, " rows"]

_EXACT = 1e-30  # the least noise variance, over that of a step


class Normal(NamedTuple):
    """A normal law by its mean and precision. Zero precision is the flat law."""

    mean: Float[Array, "..."]
    precision: Float[Array, "..."]

    @property
    def sd(self) -> Float[Array, "..."]:
        return jax.lax.rsqrt(self.precision)

    def times(self, other: "Normal") -> "Normal":
        precision = self.precision + other.precision
        share = other.precision / jnp.where(precision > 0, precision, 1.0)
        return Normal(self.mean + share * (other.mean - self.mean), precision)


FLAT = Normal(np.zeros(()), np.zeros(()))  # type: ignore[arg-type]


class Step(NamedTuple):
    """The move into each row: x becomes `slope * x + offset`, plus normal noise."""

    slope: Float[Array, "..."]
    offset: Float[Array, "..."]
    variance: Float[Array, "..."]


def predictions(
    steps: Step, evidence: Normal, first: Bool[Array, " rows"], initial: Normal
) -> Normal:
    """The law of each row's state, given the rows before it in its path."""

    def advance(law: Normal, row: tuple[Step, Normal, Array]) -> tuple[Normal, Normal]:
        step, seen, first = row
        precision = law.precision / (step.slope**2 + step.variance * law.precision)
        law = select(first, initial, Normal(step.slope * law.mean + step.offset, precision))
        return law.times(seen), law

    return jax.lax.scan(advance, initial, (steps, evidence, first))[1]


def retrodictions(steps: Step, evidence: Normal, first: Bool[Array, " rows"]) -> Normal:
    """What the rows after each row say of its state."""

    def retreat(law: Normal, row: tuple[Step, Normal, Array]) -> tuple[Normal, Normal]:
        step, seen, first = row
        here = law.times(seen)
        precision = ~first * step.slope**2 * here.precision / (1 + step.variance * here.precision)
        mean = jnp.where(precision > 0, (here.mean - step.offset) / step.slope, 0.0)
        return Normal(mean, precision), law

    return jax.lax.scan(retreat, FLAT, (steps, evidence, first), reverse=True)[1]


@dataclasses.dataclass(frozen=True)
class Kalman(ExactFilter):
    """The exact filter for a linear model, with Gaussian noise or none.

    Attributes:
        steady: Whether there is one path, with the same step and noise level in every row and none
            missing. The recursion then has a closed form, which is many times faster.
    """

    steady: bool
    together = 16

    def __str__(self) -> str:
        return "Kalman"

    def mesh(self, series: Series, centre: Array) -> Tangent:
        return Tangent(centre)

    def log_terms(self, system: StateSpace, series: Series, layout: Any, placed: None) -> Rows:
        steps, evidence, initial = _system(system, series)
        if self.steady:
            step, noise = Step(*system.dynamics[0].step(series.dt)), 1 / evidence.precision[0]
            return _steady_terms(step, noise, evidence.mean, series.mask, initial)
        predicted = predictions(steps, evidence, series.first, initial)
        error, precision, counts = _innovations(predicted, evidence)
        return jnp.where(counts, jnp.log(precision / (2 * np.pi)) - precision * error**2, 0) / 2

    def posterior(
        self, system: StateSpace, series: Series, layout: Any, levels: Array
    ) -> Posterior:
        def marginals(law: Normal) -> Marginals:
            mean = system.dynamics[0].centre + law.mean
            return Marginals(mean, law.sd, mean[:, None] + law.sd[:, None] * ndtri(levels))

        steps, evidence, initial = _system(system, series)
        predicted = predictions(steps, evidence, series.first, initial)
        filtered = predicted.times(evidence)
        smoothed = filtered.times(retrodictions(steps, evidence, series.first))
        error, precision, _ = _innovations(predicted, evidence)
        return Posterior(marginals(filtered), marginals(smoothed), error * jnp.sqrt(precision))


def _system(system: StateSpace, series: Series) -> tuple[Step, Normal, Normal]:
    """The steps, evidence and initial law, for the distance from the table's centre."""
    (model,) = system.dynamics
    steps = model.step(series.dt if series.steps is None else series.steps)
    steps = Step(*(jnp.broadcast_to(part, series.y.shape) for part in steps))
    signal, scale = locate(system.observation, series.values, series.inputs)
    variance = scale**2 + _EXACT * jax.lax.stop_gradient(model.step(series.dt)[2])
    evidence = select(series.mask, Normal(signal - model.centre, 1 / variance), FLAT)
    rate = jnp.where(system.stationary, -model.slope, 1.0)
    settled = model.drift / jnp.where(rate > 0, rate, jnp.nan), 2 * rate / model.volatility**2
    return steps, evidence, select(system.stationary, Normal(*settled), FLAT)


def _steady_terms(step: Step, noise: Array, y: Rows, observed: Array, opening: Normal) -> Rows:
    """Terms that add up to the exact log-likelihood, and are its rows' once the start has faded.

    Run the filter with its limiting gain, from the first observation. Its errors are white noise
    plus its first error times a fading power. Integrating over that one error is a regression.
    """
    half = (step.variance - noise * (1 - step.slope**2)) / 2
    root = jnp.sqrt(half**2 + step.variance * noise)
    limit = jnp.where(half > 0, half + root, step.variance * noise / (root + jnp.abs(half)))
    variance = limit + noise
    log_fade = jnp.log(step.slope) - jnp.log1p(limit / noise)
    is_first = np.arange(len(y)) == 0
    surprises = jnp.where(is_first, 0.0, y - step.slope * jnp.append(0.0, y[:-1]) - step.offset)
    errors = discounted_sums(log_fade, surprises)

    powers = jnp.where(observed, jnp.exp(log_fade * np.arange(len(y))), 0.0)
    squares, products = (powers**2).sum(), (powers * errors).sum()
    weight, expected = opening.precision, opening.mean - y[0]
    excess = (1 - weight * limit) / variance
    information = weight + excess * squares
    pull = (products - squares * expected) / information
    errors -= powers * (expected + excess * pull)
    prior = jnp.where(weight > 0, weight, 2 * np.pi)
    start = jnp.log(information / prior) + weight * excess * pull**2 / variance
    terms = jnp.log(2 * np.pi * variance) + errors**2 / variance + is_first * start
    return jnp.where(observed, -terms / 2, 0.0)


def _innovations(predicted: Normal, evidence: Normal) -> tuple[Rows, Rows, Bool[Array, " time"]]:
    """Each row's prediction error and its precision, and whether it has one."""
    counts = (predicted.precision > 0) & (evidence.precision > 0)
    total = jnp.where(counts, predicted.precision + evidence.precision, 1.0)
    precision = jnp.where(counts, predicted.precision * evidence.precision / total, 1.0)
    return evidence.mean - predicted.mean, precision, counts
