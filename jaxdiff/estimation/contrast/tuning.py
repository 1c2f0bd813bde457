"""The lags, bandwidths, window and weights, chosen from the pilot estimates."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Bool, Float, Int

from ...models.domain import SIDES
from ...numerics.record import Record, static
from ...observations import Noise
from ...transitions.base import Frequencies
from ...transitions.generator import reach
from ..pilot import Bins, Pilot
from ..problem import Problem

_EDGE = 1.5  # the width of the window's edges, in noise sds; sharper ones would amplify the noise


@dataclasses.dataclass(frozen=True)
class Resolution:
    """The static sizes of the quadrature."""

    harmonics: int
    frequencies: int
    grid: int

    @property
    def cost(self) -> float:
        return self.grid


class Nodes(Record):
    """Where the contrast compares the data with the model, and with what weight.

    Attributes:
        lags: The distances between the two observations of a pair, in rows.
        times: The same, in time.
        x: Even nodes over one period of the starting state.
        spacing: The spacing of each lag's frequencies.
        weights: The weight of each lag, frequency and node.
        longest: The increment beyond which a pair is taken for an outlier.
        span: The states on which the transition must be right.
        cutoff: The size of the noise's characteristic function below which a frequency is lost.
    """

    lags: Int[Array, " lags"]
    times: Float[Array, " lags"]
    x: Float[Array, " states"]
    spacing: Float[Array, " lags"]
    weights: Float[Array, "lags frequencies states"]
    longest: Float[Array, " lags"]
    span: Float[Array, " 2"]
    cutoff: Float[Array, ""]
    resolution: Resolution = static()

    @property
    def v(self) -> Frequencies:
        return Frequencies(self.spacing, self.resolution.frequencies)

    @property
    def memory(self) -> Int[Array, ""]:
        """The rows over which pairs are correlated, if the noise forgets within the first lag."""
        return self.lags.max() + self.lags.min() - 1

    @property
    def period(self) -> Float[Array, ""]:
        return (self.x[-1] - self.x[0]) * len(self.x) / (len(self.x) - 1)


def choose_lags(problem: Problem) -> Int[Array, " 3"]:
    """Three lags around the one at which the signal best shows through the noise."""
    pilot, series = problem.pilot, problem.series
    ratio = pilot.noise_sd**2 / (pilot.diffusivity * pilot.shortest)
    base = jnp.minimum(jnp.cbrt(18 * ratio**2) / 2.5, 0.4 / (pilot.rate * pilot.shortest))
    base = jnp.minimum(base, pilot.longest * series.dt / pilot.shortest / 80)
    base = jnp.maximum(jnp.round(jnp.nan_to_num(base)), 1)
    # The shortest lag says most about the noise level.
    multiples = jnp.array([1 if problem.space.is_noise.any() else base, 2 * base, 4 * base])
    return (multiples * jnp.round(pilot.shortest / series.dt)).astype(int)


def choose_weights(pilot: Pilot, lags: Int[Array, " lags"], dt: Array) -> Float[Array, " lags"]:
    """Favour the lags whose increments measure the volatility best, and that still remember."""
    steps = lags * dt / pilot.shortest
    ratio = pilot.noise_sd**2 / (pilot.diffusivity * pilot.shortest)
    # The variance of a squared-increment estimate, for Brownian motion with noise.
    variance = (4 * steps + 2 / steps) / 3 + 8 * ratio / steps + 12 * (ratio / steps) ** 2
    weights = (variance.min() / variance) ** 2 * jnp.exp(-3 * pilot.rate * dt * (lags - lags.min()))
    return weights / weights.sum()


def choose_bandwidth(pilot: Pilot, times: Array, resistant: bool) -> Float[Array, " lags"]:
    """A wide kernel compares means and variances, which is efficient for a linear model.

    A narrower one sees the shapes that a curved drift leaves, and a narrow one ignores outliers.
    """
    if resistant:
        return jnp.sqrt(pilot.noise_sd**2 + 0.1 * pilot.variogram(times))
    share = 0.22 * (times / times.min()) ** 0.7 + 1 / (1 + (_curvature(pilot.bins) / 0.01) ** 2)
    return jnp.sqrt(pilot.noise_sd**2 + share * pilot.variogram(times))


def _curvature(bins: Bins) -> Float[Array, ""]:
    """The share of the increments' variance that only a curved drift explains."""
    weights = bins.count / bins.count.sum()
    level, mean = (part - weights @ part for part in (bins.level, bins.mean))
    bend = weights @ mean**2 - (weights @ (level * mean)) ** 2 / (weights @ level**2)
    chance = len(weights) / bins.count.sum()
    return jnp.maximum(jnp.nan_to_num(bend / (weights @ bins.variance)) - chance, 0.0)


def place_nodes(
    problem: Problem,
    lags: Int[Array, " lags"],
    lag_weights: Float[Array, " lags"],
    bandwidth: Float[Array, " lags"],
    window: Float[Array, " 2"] | None,
    resolution: Resolution,
    smooth: bool,
) -> tuple[Nodes, Float[Array, " 2"]]:
    """The nodes and the window that they carry."""
    pilot, series = problem.pilot, problem.series
    times = lags * series.dt
    states = 2 * resolution.harmonics + 1
    edge, window = _window(problem, window, states)
    low = jnp.minimum(window[0] - 3 * edge, pilot.low)
    high = jnp.maximum(window[1] + 3 * edge, pilot.high)
    x = low + (high - low) * (np.arange(states) + 0.5) / states
    shape = ndtr((x - window[0]) / edge) * ndtr((window[1] - x) / edge)

    signal = pilot.step_variance(times)
    if smooth:
        # Each frequency gives a valid equation, and under a wide kernel a few say it all.
        spacing, longest = 0.9 / jnp.sqrt(bandwidth**2 + signal), jnp.full(len(lags), jnp.inf)
    else:
        kernel = signal + 2 * bandwidth**2
        kernel = jnp.maximum(
            kernel - pilot.noise_sd**2 * (1 + jnp.exp(-2 * pilot.rate * times)), 0.2 * kernel
        )
        spacing = 6.5 / jnp.sqrt(kernel) / resolution.frequencies
        longest = np.pi / spacing
    v = Frequencies(spacing, resolution.frequencies).values
    smoothing = jnp.exp(-((bandwidth[:, None, None] * v) ** 2))
    # Scaled so that an error in the mean costs what it would in a normal log-likelihood.
    unit = (smoothing * v**2 * jnp.exp(-signal[:, None, None] * v**2)).sum((1, 2))
    scale = lag_weights / (2 * pilot.variogram(times) * unit)
    # The transition is needed wherever a pair starts or ends, however little the window keeps of
    # it: a grid cut short of a heavy tail biases the estimates. Outliers are beyond any path.
    model = problem.space.unpack(problem.start)[0]
    within = reach(model, model.support.clip(jnp.array([low, high]), edge / 10), times.max())
    least, most = jnp.clip(
        pilot.extremes, jnp.minimum(low, within[0]), jnp.maximum(high, within[1])
    )
    span = jnp.array(
        [jnp.minimum(window[0] - 1.5 * edge, least), jnp.maximum(window[1] + 1.5 * edge, most)]
    )
    cutoff = jnp.minimum(series.count**-0.5, 0.03)
    weights = scale[:, None, None] * smoothing * shape
    return Nodes(lags, times, x, spacing, weights, longest, span, cutoff, resolution), window


def _window(problem: Problem, asked: Array | None, states: int) -> tuple[Array, Array]:
    """The width of the window's edges, and their places."""
    pilot, support = problem.pilot, problem.space.unpack(problem.start)[0].support
    noise, length = pilot.noise_sd, pilot.high - pilot.low
    # An unknown level may turn out to be all that the increments hold.
    most = jnp.sqrt(pilot.variogram(pilot.shortest) / 2) if problem.space.is_noise.any() else noise
    # Edges sharper than the nodes would alias. A flat window needs room for softer ones.
    edge = jnp.maximum(_EDGE * most, length / (states - 8 if asked is None else states / 1.5 - 16))
    extremes = jnp.array([pilot.low, pilot.high])
    if asked is None:
        window = extremes + SIDES * (edge - _EDGE * most - jnp.minimum(most, length / 4))
    else:
        window = jnp.clip(asked, *(extremes + 5 * SIDES * edge))
    # Deconvolution reads the transition a little beyond the window, so that must be inside.
    room = jnp.minimum(2 * _EDGE * noise, jnp.diff(support.ends)[0] / 3)
    window = jnp.where(noise > 0, support.clip(window, room), window)
    window = jnp.array([window[0], jnp.maximum(window[1], window[0] + edge)])
    return edge, window


def diverges(pilot: Pilot, noise: Noise | None, times: Array, bandwidth: Array) -> Bool[Array, ""]:
    """Whether the noise's characteristic function falls faster than that of the smoothed step."""
    if noise is None:
        return jnp.array(False)
    width = jnp.sqrt(pilot.step_variance(times) + 2 * bandwidth**2)
    v = jnp.linspace(0.0, 20.0, 201)[1:, None] / width
    here, before = (noise.characteristic_function(u) for u in (v, v * jnp.exp(-pilot.rate * times)))
    outgrown = jnp.abs(here * before)[-1] < np.exp(-(20.0**2) / 2)
    crosses_zero = ((here.real < 0) & (here.imag == 0)).any(axis=0) & (bandwidth == 0)
    return (outgrown | crosses_zero).any()
