"""The Kalman recursion: exact for a linear model with Gaussian noise, and a guide for the rest."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float

from ..models import Diffusion
from ..models.laws import NormalLaw
from ..numerics.recurrence import discounted_sums
from .initial import Initial
from .posterior import Posterior, Summary
from .track import Errors, Track

Rows = Float[Array, " time"]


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


class Step(NamedTuple):
    """The move into each row: x becomes `slope * x + offset`, plus normal noise."""

    slope: Float[Array, "..."]
    offset: Float[Array, "..."]
    variance: Float[Array, "..."]

    def forward(self, law: Normal) -> Normal:
        spread = self.slope**2 + self.variance * law.precision
        return Normal(self.slope * law.mean + self.offset, law.precision / spread)


def linear_step(model: Diffusion, dt: Float[Array, "..."]) -> Step:
    def moments(x: Array) -> tuple[Array, Array]:
        law = model.transition_law(x, dt)
        assert isinstance(law, NormalLaw)
        return law.mean, law.variance

    (offset, variance), (slope, _) = jax.jvp(moments, (jnp.zeros(()),), (jnp.ones(()),))
    # Over a very long gap the slope underflows, and a flat law would become 0/0.
    return Step(jnp.maximum(slope, 1e-100), offset, variance)


def linear_equilibrium(model: Diffusion) -> Normal:
    """The stationary law of a linear model; flat if it has none."""
    inflow, slope = jax.jvp(model.drift_at, (jnp.zeros(()),), (jnp.ones(()),))
    rate = jnp.maximum(-slope, 0.0)
    return Normal(inflow / jnp.where(rate > 0, rate, 1.0), 2 * rate / model.volatility_at(0.0) ** 2)


def predictions(steps: Step, evidence: Normal, initial: Normal) -> Normal:
    """The law of each row's state, given the rows before it."""

    def advance(law: Normal, row: tuple[Step, Normal]) -> tuple[Normal, Normal]:
        step, seen = row
        return step.forward(law.times(seen)), law

    following = Step(*(jnp.roll(jnp.broadcast_to(a, evidence.mean.shape), -1) for a in steps))
    return jax.lax.scan(advance, initial, (following, evidence))[1]


def retrodictions(steps: Step, evidence: Normal) -> Normal:
    """What the rows after each row say of its state."""

    def retreat(law: Normal, row: tuple[Step, Normal]) -> tuple[Normal, Normal]:
        step, seen = row
        here = law.times(seen)
        precision = step.slope**2 * here.precision / (1 + step.variance * here.precision)
        mean = jnp.where(precision > 0, (here.mean - step.offset) / step.slope, 0.0)
        return Normal(mean, precision), law

    rows = Step(*(jnp.broadcast_to(a, evidence.mean.shape) for a in steps)), evidence
    return jax.lax.scan(retreat, Normal(jnp.zeros(()), jnp.zeros(())), rows, reverse=True)[1]


@dataclasses.dataclass(frozen=True)
class Kalman:
    """The exact filter for a linear model with Gaussian noise.

    Attributes:
        steady: Whether every row has the same step and noise level, and none is missing. The
            recursion then has a closed form, which is many times faster.
    """

    steady: bool
    finer = None

    def __str__(self) -> str:
        return "Kalman"

    def log_terms(
        self, model: Diffusion, errors: Errors, track: Track, initial: Initial
    ) -> Float[Array, "paths time"]:
        def path(track: Track) -> Rows:
            steps, evidence, opening = _system(model, errors, track, initial)
            if self.steady:
                return _steady_terms(steps, errors.sd(None) ** 2, track, opening)
            error, precision, counts = _innovations(predictions(steps, evidence, opening), evidence)
            return jnp.where(counts, jnp.log(precision / (2 * np.pi)) - precision * error**2, 0) / 2

        return track.map_paths(path)

    def posterior(
        self, model: Diffusion, errors: Errors, track: Track, initial: Initial, levels: Array
    ) -> Posterior:
        def summary(law: Normal) -> Summary:
            return Summary(law.mean, law.sd, law.mean[:, None] + law.sd[:, None] * ndtri(levels))

        def path(track: Track) -> Posterior:
            steps, evidence, opening = _system(model, errors, track, initial)
            predicted = predictions(steps, evidence, opening)
            filtered = predicted.times(evidence)
            smoothed = filtered.times(retrodictions(steps, evidence))
            error, precision, _ = _innovations(predicted, evidence)
            return Posterior(summary(filtered), summary(smoothed), error * jnp.sqrt(precision))

        return track.map_paths(path)


def _system(
    model: Diffusion, errors: Errors, track: Track, initial: Initial
) -> tuple[Step, Normal, Normal]:
    """The steps, evidence and initial law of one path."""
    evidence = Normal(track.y, jnp.where(track.observed, errors.sd(track.y_sd) ** -2, 0.0))
    return linear_step(model, track.steps), evidence, _opening(model, initial)


def _opening(model: Diffusion, initial: Initial) -> Normal:
    return Normal(*(jnp.where(initial.stationary, a, 0.0) for a in linear_equilibrium(model)))


def _steady_terms(step: Step, noise: Array, track: Track, opening: Normal) -> Rows:
    """Terms that add up to the exact log-likelihood, and are its rows' once the start has faded.

    Run the filter with its limiting gain, from the first observation. Its errors are white noise
    plus its first error times a fading power. Integrating over that one error is a regression.
    """
    half = (step.variance - noise * (1 - step.slope**2)) / 2
    root = jnp.sqrt(half**2 + step.variance * noise)
    limit = jnp.where(half > 0, half + root, step.variance * noise / (root + jnp.abs(half)))
    variance = limit + noise
    log_fade = jnp.log(step.slope) - jnp.log1p(limit / noise)
    y, is_first = track.y, np.arange(len(track.y)) == 0
    surprises = jnp.where(is_first, 0.0, y - step.slope * jnp.append(0.0, y[:-1]) - step.offset)
    errors = discounted_sums(log_fade, surprises)

    powers = jnp.where(track.observed, jnp.exp(log_fade * np.arange(len(y))), 0.0)
    squares, products = (powers**2).sum(), (powers * errors).sum()
    weight, expected = opening.precision, opening.mean - y[0]
    excess = (1 - weight * limit) / variance
    information = weight + excess * squares
    pull = (products - squares * expected) / information
    errors -= powers * (expected + excess * pull)
    prior = jnp.where(weight > 0, weight, 2 * np.pi)
    start = jnp.log(information / prior) + weight * excess * pull**2 / variance
    terms = jnp.log(2 * np.pi * variance) + errors**2 / variance + is_first * start
    return jnp.where(track.observed, -terms / 2, 0.0)


def _innovations(predicted: Normal, evidence: Normal) -> tuple[Rows, Rows, Bool[Array, " time"]]:
    """Each row's prediction error and its precision, and whether it has one."""
    counts = (predicted.precision > 0) & (evidence.precision > 0)
    total = jnp.where(counts, predicted.precision + evidence.precision, 1.0)
    precision = jnp.where(counts, predicted.precision * evidence.precision / total, 1.0)
    return evidence.mean - predicted.mean, precision, counts
