"""The default estimator: splines for the drift and log σ², fitted together."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..numerics.splines import bspline_basis
from . import quasi_likelihood, smoothness
from .axis import Axis, choose_axis
from .blocks import Blocks, Observations, average, typical_gap
from .cumulants import RUNGS, nearest_rung, step_cumulants
from .curve import Curve, Estimate
from .filtering import Dynamics, Filter
from .quasi_likelihood import Evidence
from .width import choose_size

_DEGREE = 3
_NODES_PER_INTERVAL = 4
_MAX_STEPS = 80
_TOLERANCE = 0.05  # squared length of the last step, in standard errors
# After the two splines' coefficients come the drift's intercept and slope, the level of log σ²
# and the noise variance. All are in the pilot's units, where these priors are vague.
_FIXED_PRECISION = (1 / 3**2, 1 / 3**2, 1 / 10**2, 1 / 10**2)


class PenalisedSplines(eqx.Module):
    """Penalised splines fitted by a filter's quasi-likelihood. The default; nothing to tune.

    Args:
        size: Observations averaged at a time. By default, as many as loses no accuracy.
        intervals: Knot intervals of each curve. This only limits the finest detail: the
            smoothness is chosen from the data.
    """

    size: int | None = eqx.field(static=True, default=None)
    intervals: int = eqx.field(static=True, default=24)

    def __check_init__(self) -> None:
        if self.size is not None and not (self.size >= 1 and self.size == int(self.size)):
            raise ValueError(f"size = {self.size}. Give a count of observations, or None.")
        if self.intervals < 4:
            raise ValueError(f"intervals must be at least 4; got {self.intervals}.")

    def estimate(
        self, data: Observations, noise_variance: Array | None, interval: Array | None
    ) -> Estimate:
        size = choose_size(data) if self.size is None else jnp.asarray(self.size, jnp.int32)
        if noise_variance is not None and self.size is None:
            size = jnp.where(noise_variance > 0, size, 1)
        blocks = average(data, size)
        sample = blocks.sample()
        axis = choose_axis(sample, *_extent(blocks, interval))
        step = typical_gap(blocks.gap, blocks.total)
        pilot = _pilot(blocks, step)

        family = _Family(axis, pilot, noise_variance, self.intervals)
        nodes = axis.from_unit(jnp.linspace(0, 1, _NODES_PER_INTERVAL * self.intervals + 1))
        filter_ = Filter(axis, nodes, step, jnp.stack([pilot.mean, pilot.sd**2, 0.0, 0.0]))
        theta, covariance, converged = _maximise(family, filter_, blocks)

        noise_variance = family.noise_variance(theta)
        if interval is None:
            interval = _supported(sample, pilot, noise_variance)
        extent = jnp.stack([axis.low, axis.high])
        return Estimate(
            drift=Curve(family.drift_basis, theta, covariance),
            variance=Curve(family.log_variance_basis, theta, covariance, logarithmic=True),
            noise_variance=noise_variance,
            interval=jnp.clip(interval, *extent),
            extent=extent,
            size=size,
            sample=sample,
            steps=jnp.sum(blocks.gap <= RUNGS[-1] * step),
            converged=converged,
        )


class _Pilot(NamedTuple):
    """Rough sizes of things, which serve as units and as the starting point."""

    mean: Array
    sd: Array
    drift: Array
    variance: Array
    noise_variance: Array
    noise_unit: Array
    count: Array


class _Family(eqx.Module):
    """How the coefficients θ make a model."""

    axis: Axis
    pilot: _Pilot
    known_noise: Array | None
    intervals: int = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.intervals + _DEGREE

    def drift_basis(self, x: Array) -> Array:
        # Along a stretched part of the axis the same drift moves the state past fewer knots.
        stretch = self.axis.stretch(x) / self.axis.stretch(self.pilot.mean)
        spline, zero = self._spline(x) * stretch[..., None], jnp.zeros_like(x)
        line = jnp.stack([zero + 1, (x - self.pilot.mean) / self.pilot.sd, zero, zero], axis=-1)
        return self.pilot.drift * jnp.concatenate([spline, jnp.zeros_like(spline), line], axis=-1)

    def log_variance_basis(self, x: Array) -> Array:
        spline = self._spline(x)
        level = jnp.broadcast_to(jnp.array([0.0, 0.0, 1.0, 0.0]), (*x.shape, 4))
        return jnp.concatenate([jnp.zeros_like(spline), spline, level], axis=-1)

    def noise_variance(self, theta: Array) -> Array:
        return self.pilot.noise_unit * theta[-1] if self.known_noise is None else self.known_noise

    def prior_mean(self) -> Array:
        return jnp.zeros(2 * self.size + 4).at[-2].set(jnp.log(self.pilot.variance))

    def start(self) -> Array:
        """The Ornstein–Uhlenbeck model with the data's mean and variance."""
        slope = -self.pilot.variance / (2 * self.pilot.sd * self.pilot.drift)
        noise = self.pilot.noise_variance / self.pilot.noise_unit
        return self.prior_mean().at[-3].set(slope).at[-1].set(noise)

    def _spline(self, x: Array) -> Array:
        return bspline_basis(self.axis.to_unit(x), self.intervals, _DEGREE)


class _Search(NamedTuple):
    theta: Array
    evidence: Evidence
    dispersion: Array
    prior: Array
    covariance: Array
    step: Array
    fraction: Array
    decrement: Array
    count: Array


def _maximise(
    family: _Family, filter_: Filter, blocks: Blocks
) -> tuple[Float[Array, " k"], Float[Array, "k k"], Bool[Array, ""]]:
    """Fisher scoring, with the smoothness chosen afresh at every step."""
    drift_basis = family.drift_basis(filter_.nodes)
    variance_basis = family.log_variance_basis(filter_.nodes)
    steps = blocks.gap / filter_.step
    rungs = nearest_rung(jnp.max(steps, where=steps <= RUNGS[-1], initial=0.0)) + 1
    centre, fixed = family.prior_mean(), jnp.array(_FIXED_PRECISION)
    log_spline = slice(family.size, 2 * family.size)

    def dynamics(theta: Array, orders: int) -> Dynamics:
        drift, variance = drift_basis @ theta, jnp.exp(variance_basis @ theta)
        moments = step_cumulants(filter_.nodes, drift, variance, filter_.step, rungs, orders)
        return Dynamics(moments, family.noise_variance(theta))

    def advance(search: _Search) -> _Search:
        precision = smoothness.prior_precision(search.prior, fixed)

        def merit(theta: Array, evidence: Evidence) -> Array:
            penalty = (theta - centre) @ precision @ (theta - centre) / 2
            return evidence.loglik / search.dispersion - penalty

        trial = search.theta + search.fraction * search.step
        value, jacobian = dynamics(trial, 4), jax.jacfwd(dynamics)(trial, 2)
        new, old = (trial, quasi_likelihood.evidence(filter_, blocks, value, jacobian)), search[:2]
        better = (merit(*new) > merit(*old) - 1) & jnp.isfinite(new[1].information).all()
        theta, evidence = jax.tree.map(lambda a, b: jnp.where(better, a, b), new, old)

        # Heavy-tailed residuals carry less information than Gaussian ones would.
        expected = jnp.diag(evidence.information)[log_spline].sum()
        dispersion = jnp.maximum(evidence.score_squares[log_spline].sum() / expected, 1.0)
        information = evidence.information / dispersion
        pull = evidence.score / dispersion + information @ (theta - centre)
        prior = smoothness.update_prior(information, pull, precision, family.size)
        curvature = information + smoothness.prior_precision(prior, fixed)
        covariance = jnp.linalg.inv(curvature)
        target = centre + covariance @ pull
        # The nearest point at which the noise variance is not negative.
        target -= covariance[-1] * jnp.minimum(target[-1], 0.0) / covariance[-1, -1]
        step = target - theta
        safe = jnp.minimum(1.5 / jnp.max(jnp.abs(variance_basis @ step)), 1.0)
        decrement = step @ curvature @ step
        # A step that turns back shows that the last one overshot.
        overshot = step @ curvature @ search.step < -0.5 * decrement
        growth = jnp.where(better, jnp.where(overshot, 0.5, 1.5), 0.3)
        fraction = jnp.minimum(safe, growth * search.fraction)
        return _Search(
            theta, evidence, dispersion, prior, covariance, step, fraction, decrement,
            search.count + 1,
        )  # fmt: skip

    def unfinished(search: _Search) -> Array:
        moving = search.fraction**2 * search.decrement > _TOLERANCE * search.fraction
        return (search.count == 0) | (moving & (search.count < _MAX_STEPS))

    zeros, one = jnp.zeros_like(centre), jnp.ones(())
    square = jnp.outer(zeros, zeros)
    nothing = Evidence(-jnp.inf * one, zeros, square, zeros)
    prior = smoothness.initial_prior(family.size)
    start = _Search(family.start(), nothing, one, prior, square, zeros, one, one, jnp.array(0))
    end = jax.lax.while_loop(unfinished, advance, start)
    return end.theta + end.fraction * end.step, end.covariance, end.decrement < 1


def _pilot(blocks: Blocks, step: Array) -> _Pilot:
    real = jnp.arange(len(blocks.value)) < blocks.total
    linked = blocks.gap <= RUNGS[-1] * step
    change = blocks.value - jnp.roll(blocks.value, 1)
    square = jnp.mean(change**2, where=linked)
    # Noise alone makes neighbouring changes correlated.
    noise = -jnp.mean(change * jnp.roll(change, 1), where=linked & jnp.roll(linked, 1))
    noise = jnp.clip(jnp.nan_to_num(noise), 0.0, 0.48 * square)
    variance = (square - 2 * noise) / jnp.mean(blocks.gap, where=linked)
    sd, count = jnp.std(blocks.value, where=real), jnp.mean(blocks.count, where=real)
    duration = jnp.sum(blocks.gap, where=linked) / jnp.sum(real & jnp.isinf(blocks.gap))
    # The drift that would hold the state within its range, plus one that would carry it across.
    drift = variance / sd + sd / duration
    mean = jnp.mean(blocks.value, where=real)
    noise = (noise + variance * jnp.mean(blocks.blur, where=real)) * count
    return _Pilot(mean, sd, drift, variance, noise, square * count, count)


def _extent(blocks: Blocks, interval: Array | None) -> tuple[Array, Array]:
    """The range of the blocks, widened towards a requested interval by at most its own length."""
    low, high = blocks.range()
    if interval is None:
        return low, high
    return jnp.clip(interval[0], 2 * low - high, low), jnp.clip(interval[1], high, 2 * high - low)


def _supported(sample: Array, pilot: _Pilot, noise_variance: Array) -> Array:
    """Where the state spends 99% of its time: the blocks' range, less what noise adds to it."""
    ends = sample[jnp.array([len(sample) // 200, -1 - len(sample) // 200])]
    signal = jnp.maximum(1 - noise_variance / pilot.count / pilot.sd**2, 0.1)
    return pilot.mean + jnp.sqrt(signal) * (ends - pilot.mean)
