"""The series as the contrast sees it: its pairs' empirical characteristic function.

Each pair gives the outer product of waves in its first value with waves in its increment. Their
means are all that is kept, so an optimiser's step costs the same for any length of series.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from ...numerics.sandwich import long_run_variance
from ...numerics.special import cos_sin
from ...observations import Noise
from ...series import Series
from .tuning import Nodes

Moments = Float[Array, "lags increment_waves level_waves"]
Spectrum = Complex[Array, "lags frequencies_and_zero states"]
Mass = Float[Array, "lags 1 states"]
Field = Complex[Array, "lags frequencies states"]

_BLOCK = 256  # rows whose waves are held at once
_MOST_SCORES = 2**14  # longer series have their scores summed in groups


def _waves(orders: Float[np.ndarray, " n"]) -> tuple[np.ndarray, np.ndarray]:
    """The orders and phases of a constant, the cosines, and then the sines."""
    phases = np.repeat([0.0, np.pi / 2], [len(orders) + 1, len(orders)])
    return np.concatenate([[0.0], orders, orders])[:, None], phases[:, None]


def _map_blocks(job: Callable[[Array, Array], Any], series: Series, nodes: Nodes) -> Any:
    """Stack `job(level_waves, increment_waves)` over blocks of rows."""
    y, path = series.y, series.path
    # A long series is fitted alone, so it has the cache that a chunk's members would share.
    size = int(np.gcd(len(y), _BLOCK if len(y) <= 2**16 else 8 * _BLOCK))

    level_orders, level_phases = _waves(np.arange(nodes.resolution.harmonics) + 1.0)
    orders, phases = _waves(np.arange(nodes.resolution.frequencies) + 0.5)

    def block(first: Array) -> Any:
        rows = first + jnp.arange(size)
        start = jax.lax.dynamic_slice_in_dim(y, first, size)
        later = jnp.minimum(rows + nodes.lags[:, None], len(y) - 1)
        stop = jnp.where(
            path[later] == jax.lax.dynamic_slice_in_dim(path, first, size), y[later], np.nan
        )
        inside = jnp.abs(start - (nodes.x[0] + nodes.x[-1]) / 2) < nodes.period / 2
        paired = inside & ~jnp.isnan(stop) & (rows + nodes.lags[:, None] < len(y))
        level = jnp.where(inside, start, nodes.x[0]) - nodes.x[0]
        increment = jnp.where(paired, stop - start, 0.0)
        near = (paired & (jnp.abs(increment) < nodes.longest[:, None]))[:, None]
        # A sine is a cosine a quarter turn on, so one expression makes every wave.
        level_waves = cos_sin(2 * np.pi / nodes.period * level_orders * level - level_phases)[0]
        waves = cos_sin(nodes.spacing[:, None, None] * orders * increment[:, None] - phases)[0]
        return job(
            level_waves, jnp.where(jnp.where(orders == 0, paired[:, None], near), waves, 0.0)
        )

    if len(y) == size:
        return block(jnp.array(0))[None]
    return jax.lax.map(block, jnp.arange(0, len(y), size))


def empirical_moments(series: Series, nodes: Nodes) -> Moments:
    products = _map_blocks(lambda level, increment: increment @ level.T, series, nodes)
    return products.sum(0) / series.count


def covariance(
    kernel: Float[Array, "p lags increment_waves level_waves"],
    series: Series,
    nodes: Nodes,
    *,
    each_lag: bool = False,
) -> Float[Array, "q q"]:
    """The covariance of linear functions of the moments; `each_lag`, of each lag's share."""
    group = min(1 << (series.y.size // _MOST_SCORES).bit_length() >> 1 or 1, 64)

    def scores(level: Array, increment: Array) -> Array:
        # Spelled out, since XLA sums slowly over a short axis that is not the last.
        products = kernel @ level
        each: Any = sum(products[:, :, k] * increment[:, k] for k in range(increment.shape[1]))
        each = each.reshape(-1, each.shape[-1]) if each_lag else sum(jnp.unstack(each, axis=1))
        return each.reshape(len(each), -1, group).sum(-1)

    grouped = _map_blocks(scores, series, nodes).swapaxes(1, 2)  # after, so that sums vectorise
    total = long_run_variance(
        grouped.reshape(-1, grouped.shape[-1]), series.length / group, -(-nodes.memory // group)
    )
    return total / series.count**2


def _harmonics(nodes: Nodes) -> tuple[np.ndarray, np.ndarray]:
    """The signed order of each harmonic, and the matrix from nodes to harmonics."""
    states = len(nodes.x)
    order = np.fft.fftfreq(states, 1 / states).round()
    return order, np.exp(2j * np.pi / states * np.outer(np.arange(states), order))


def _frequencies(nodes: Nodes) -> tuple[Array, Array]:
    """The frequency that each entry of a spectrum has in a pair's first and second value."""
    v = jnp.pad(nodes.v.values, ((0, 0), (1, 0), (0, 0)))
    return 2 * np.pi / nodes.period * _harmonics(nodes)[0] - v, v


def spectrum_of(moments: Moments, nodes: Nodes) -> Spectrum:
    """The mean of exp(ip Y + iv ΔY), for v = 0 and each frequency."""
    count, order = nodes.resolution.frequencies, _harmonics(nodes)[0]
    chosen = np.abs(order) == np.arange(1, nodes.resolution.harmonics + 1)[:, None]
    waves = moments[:, 1 : count + 1] + 1j * moments[:, count + 1 :]
    to_complex = np.vstack([order == 0, chosen, 1j * np.sign(order) * chosen])
    return jnp.concatenate([moments[:, :1], waves], axis=1) @ to_complex


def deconvolve(spectrum: Spectrum, nodes: Nodes, noise: Noise | None) -> tuple[Mass, Field]:
    """Unbiased estimates of the state's mass at each node, and of that mass times ψ(x, v)."""
    if noise is not None:
        first, second = _frequencies(nodes)
        spectrum *= _inverse(noise, first, nodes.cutoff) * _inverse(noise, second, nodes.cutoff / 5)
    masses = spectrum @ (np.conj(_harmonics(nodes)[1]).T / len(nodes.x))
    return masses[:, :1].real, masses[:, 1:]


def convolve(mass: Mass, joint: Field, nodes: Nodes, noise: Noise) -> Spectrum:
    """The inverse of `deconvolve`: the spectrum to expect under this noise."""
    first, second = (noise.characteristic_function(u) for u in _frequencies(nodes))
    return jnp.concatenate([mass, joint], axis=1) @ _harmonics(nodes)[1] * first * second


def _inverse(noise: Noise, u: Array, cutoff: Array) -> Array:
    """1/φ(u), falling smoothly to zero where φ is lost in the sampling error."""
    value = noise.characteristic_function(u)
    power = (value * jnp.conj(value)).real
    return jnp.conj(value) * power / (power**2 + cutoff**4)
