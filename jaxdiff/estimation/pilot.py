"""Pilot estimates: the rough, robust scales that every later choice starts from."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..numerics.record import Record
from ..numerics.special import sums
from ..numerics.tracing import array_module, select
from ..series import Series

_PAIRS = 2048  # enough for scales and a start; long series get more
_BINS = 12
_TRIM = 4.0  # standard deviations beyond which a value is an outlier

Scalar = Float[Array, ""]


def trimmed_moments(
    values: Float[Array, "... n"], keep: Bool[Array, "... n"]
) -> tuple[Array, Array]:
    """The mean and variance along the last axis, outliers left out. No sort: sorts are slow."""

    def trim(round_: Array, old: tuple[Array, Array]) -> tuple[Array, Array]:
        offsets = values - old[0][..., None]
        inside = keep & ((round_ == 0) | (offsets**2 <= _TRIM**2 * old[1][..., None]))
        offsets = jnp.where(inside, offsets, 0.0)
        count, first, second = sums((inside.astype(float), offsets, offsets**2))
        shift, square = (total / jnp.maximum(count, 1) for total in (first, second))
        mean, variance = old[0] + shift, square - shift**2
        # Mostly equal values, as in tick data, would be trimmed to nothing.
        return select((round_ == 0) | (variance > 1e-28 * mean**2), (mean, variance), old)

    return jax.lax.fori_loop(0, 3, trim, (values[..., 0], jnp.zeros(values.shape[:-1])))


class Bins(Record):
    """Moments of the increments over one lag, by the level that they start from."""

    count: Float[Array, " bins"]
    level: Float[Array, " bins"]
    mean: Float[Array, " bins"]
    variance: Float[Array, " bins"]
    elapsed: Scalar


class Pilot(Record):
    """The series as an Ornstein–Uhlenbeck process with noise would see it.

    Attributes:
        centre: The mean of the observations, outliers left out.
        spread: Their standard deviation, likewise.
        scatter: That with the outliers.
        extremes: The least and the greatest observation.
        low: The least observation that is no outlier.
        high: The greatest.
        noise_sd: The known noise level, or a guess from the variogram.
        rate: One over the relaxation time, and at least one over the span.
        diffusivity: A typical σ².
        shortest: The least time between two observations.
        longest: The number of rows in the longest path.
        bins: Increments over a lag long enough for the signal to show through the noise.
    """

    centre: Scalar
    spread: Scalar
    scatter: Scalar
    extremes: Float[Array, " 2"]
    low: Scalar
    high: Scalar
    noise_sd: Scalar
    rate: Scalar
    diffusivity: Scalar
    shortest: Scalar
    longest: Int[Array, ""]
    bins: Bins

    @classmethod
    def of(cls, series: Series, noise_sd: Scalar) -> Self:
        """`noise_sd` is NaN if unknown."""
        lags = 2 ** np.arange(min((len(series.y) // 8).bit_length(), 15))
        path_start = series.latest(series.first)
        longest = jnp.where(series.held, np.arange(len(series.y)) - path_start, 0).max() + 1
        start, increments, elapsed, paired = _pairs(series, path_start, lags)
        centre, variance = trimmed_moments(start, paired[0])
        spread = jnp.sqrt(variance)
        regular = jnp.abs(series.y - centre) <= (_TRIM + 0.5) * spread
        low = jnp.where(regular, series.values, jnp.inf).min()
        high = jnp.where(regular, series.values, -jnp.inf).max()

        counts = paired.sum(-1, dtype=float)
        usable = (counts > 0) & (lags <= jnp.maximum(longest / 8, 4))
        gaps = jnp.where(paired, elapsed, 0.0).sum(-1) / jnp.maximum(counts, 1)
        gaps = jnp.maximum(gaps, 1e-3 * series.dt)
        drifts, variogram = trimmed_moments(increments, paired)
        span = gaps[0] * series.count / series.first.sum()
        noise_sd, rate, diffusivity = _fit_variogram(variogram, gaps, usable, span, noise_sd)

        enough = (diffusivity * gaps >= noise_sd**2) | (rate * gaps > 0.5)
        lag = jnp.minimum(jnp.argmax(enough | ~usable), usable.sum() - 1)
        keep = paired[lag] & ((increments[lag] - drifts[lag]) ** 2 <= 36 * variogram[lag])
        bins = _bin(start, increments[lag], keep, low, high, gaps[lag])
        shortest = jnp.where(paired[0], elapsed[0], jnp.inf).min()
        scatter = jnp.std(series.values, where=series.mask)
        extremes = jnp.stack([jnp.nanmin(series.y), jnp.nanmax(series.y)])
        sizes = centre, spread, scatter, extremes, low, high
        return cls(*sizes, noise_sd, rate, diffusivity, shortest, longest, bins)

    def signal_share(self, noise_sd: Array) -> Scalar:
        """Roughly, the standard deviation of the state over that of the observations."""
        xp = array_module(self, noise_sd)
        return xp.sqrt(xp.maximum(1 - (noise_sd / self.spread) ** 2, 0.02))

    def step_variance(self, elapsed: Float[Array, "..."]) -> Float[Array, "..."]:
        """A typical variance of the state after `elapsed`, given its start."""
        fading = array_module(self, elapsed).expm1(-2 * self.rate * elapsed)
        return -self.diffusivity * fading / (2 * self.rate)

    def variogram(self, elapsed: Float[Array, "..."]) -> Float[Array, "..."]:
        """The variance of the observations' change over `elapsed`."""
        return 2 * self.noise_sd**2 + 2 * self.step_variance(elapsed / 2)


def _pairs(series: Series, path_start: Array, lags: Int[np.ndarray, " lags"]) -> tuple[Array, ...]:
    """Evenly spread observations, each paired with the first one at least a lag later."""
    width = len(series.y)
    size = min(width, _PAIRS if width <= 2**14 else 8 * _PAIRS)
    rows = jnp.where(series.mask, jnp.arange(width, dtype=jnp.int32), width)
    following = jnp.append(jax.lax.cummin(rows, reverse=True), jnp.int32(width))
    stride = -(-series.length.astype(jnp.int32) // size)
    anchors = stride * jnp.arange(size, dtype=jnp.int32)
    first = following.take(anchors, mode="clip")
    second = following.take(first + lags[:, None].astype(np.int32), mode="clip")
    in_one_path = path_start.take(second, mode="clip") <= first
    paired = (first < anchors + stride) & (second < width) & in_one_path
    start, stop = (series.values.take(rows, mode="clip") for rows in (first, second))
    if series.steps is None:
        return start, stop - start, series.dt * (second - first), paired
    before, after = (series.clock.take(rows, mode="clip") for rows in (first, second))
    return start, stop - start, after - before, paired


def _fit_variogram(
    variogram: Array, gaps: Array, usable: Array, span: Scalar, noise_sd: Scalar
) -> tuple[Scalar, Scalar, Scalar]:
    """Fit 2τ² + σ² (1 - exp(-rate t)) / rate, over a grid of rates."""
    unit = variogram[0]
    target = jnp.where(usable, variogram / unit, 1.0)
    weights = usable / (target**2 + gaps / gaps[0] * (target - 1) ** 2)
    weights /= np.sqrt(2.0) ** np.arange(len(gaps))
    rates = jnp.geomspace(1 / span, 3 / gaps[0], 48)
    shapes = -jnp.expm1(-rates[:, None] * gaps)
    # A known level is one more point, at no lag. This sample's own noise differs a little from it,
    # and when noise dominates, that difference would pass for fast dynamics.
    unknown, known = jnp.isnan(noise_sd), 2 * jnp.nan_to_num(noise_sd) ** 2 / unit
    target = jnp.append(target, known)
    weights = jnp.append(weights, ~unknown * 0.25 / (known + 1e-3) ** 2)
    shapes = jnp.pad(shapes, ((0, 0), (0, 1)))
    weights /= weights.sum()

    centred = shapes - (shapes @ weights)[:, None]
    heights = (centred * target) @ weights / (centred**2 @ weights)
    floors = target @ weights - heights * (shapes @ weights)
    floors = jnp.where(unknown, jnp.clip(floors, 0.02, 1.05), floors)
    heights = (shapes * (target - floors[:, None])) @ weights / (shapes**2 @ weights)
    heights = jnp.maximum(heights, 1e-3)
    best = jnp.argmin((floors[:, None] + heights[:, None] * shapes - target) ** 2 @ weights)
    level = jnp.where(unknown, jnp.sqrt(jnp.where(unknown, floors[best], 1.0) * unit / 2), noise_sd)
    return level, rates[best], heights[best] * unit * rates[best]


def _bin(
    start: Array, increments: Array, keep: Array, low: Scalar, high: Scalar, elapsed: Scalar
) -> Bins:
    index = jnp.floor((start - low) / (high - low) * (_BINS - 1e-9))
    member = (index == jnp.arange(_BINS)[:, None]) & keep
    columns = (1.0, start, increments, increments**2)
    count, level, first, second = sums(tuple(jnp.where(member, c, 0.0) for c in columns))
    safe = jnp.maximum(count, 1)
    squares = jnp.maximum(second - first**2 / safe, 0.0)
    # A little of the pooled variance keeps that of a nearly empty bin from vanishing.
    variance = (squares + second.sum() / count.sum() / safe) / safe
    level = jnp.where(count > 0, level / safe, (low + high) / 2)
    return Bins(count, level, first / safe, variance, elapsed)
