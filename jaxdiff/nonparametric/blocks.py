"""Means of consecutive observations.

How many blocks there are depends on the data, so their arrays keep the length of the series and
only the first `total` entries count. `sum_over_chunks` then does work for those entries alone.
"""

from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..series import Series

Sums = TypeVar("Sums")

_SAMPLE = 2048


class Observations(eqx.Module):
    """The observed values of all paths, end to end; entries from `total` on are padding."""

    value: Float[Array, " n"]
    time: Float[Array, " n"]
    path: Int[Array, " n"]
    total: Int[Array, ""]

    @property
    def gap(self) -> Float[Array, " n"]:
        """Time since the previous observation; infinite where there is none."""
        return _gaps(self.time, self.path, self.total)


class Blocks(eqx.Module):
    """Block means; entries from `total` on are padding.

    For a Brownian path, block means have exactly the law of single observations at the blocks'
    mean times with noise variance τ² / count - σ² blur. Both estimators rest on this.

    Attributes:
        gap: Time since the previous block; infinite where there is none.
        blur: Half the mean time between two observations of the block.
    """

    value: Float[Array, " n"]
    count: Float[Array, " n"]
    gap: Float[Array, " n"]
    blur: Float[Array, " n"]
    total: Int[Array, ""]

    def take(self, index: Int[Array, "..."]) -> "Blocks":
        """The blocks at `index`, with an infinite gap wherever it is out of range."""
        inside = (index >= 0) & (index < self.total)
        index = jnp.clip(index, 0, self.total - 1)
        gap = jnp.where(inside, self.gap[index], jnp.inf)
        return Blocks(self.value[index], self.count[index], gap, self.blur[index], self.total)

    def sample(self) -> Float[Array, " sample"]:
        """A sorted sample of the means."""
        return jnp.sort(self.value[spread_evenly(self.total)])

    def range(self) -> tuple[Array, Array]:
        """The least and the greatest mean."""
        values = jnp.where(jnp.arange(len(self.value)) < self.total, self.value, self.value[0])
        return values.min(), values.max()


def observed(series: Series) -> Observations:
    """Drop the missing values and the padding."""
    n, mask = series.y.size, series.mask.ravel()
    rank = jnp.cumsum(mask, dtype=jnp.int32)
    target = jnp.where(mask, rank - 1, n)
    source = jnp.zeros(n, jnp.int32).at[target].set(jnp.arange(n, dtype=jnp.int32), mode="drop")
    value, time = series.values.ravel()[source], series.elapsed.ravel()[source]
    return Observations(value, time, source // series.y.shape[1], rank[-1])


def average(data: Observations, size: Int[Array, ""]) -> Blocks:
    """Average `size` observations at a time.

    A block ends early with its path or at a long gap, and never splits a repeated time stamp.
    """
    n, gap = len(data.value), data.gap
    index = jnp.arange(n, dtype=jnp.int32)
    opens = ((index % size == 0) & (gap > 0)) | (gap > 1.5 * size * typical_gap(gap, data.total))
    opens &= index < data.total
    total = opens.sum()
    block = jnp.where(index < data.total, jnp.cumsum(opens, dtype=jnp.int32) - 1, n)

    def sums(terms: Array) -> Array:
        return jax.ops.segment_sum(terms, block, n, indices_are_sorted=True)

    first = jnp.zeros(n, jnp.int32).at[jnp.where(opens, block, n)].set(index, mode="drop")
    count = jnp.where(index + 1 < total, jnp.roll(first, -1), data.total) - first
    count = jnp.maximum(count, 1).astype(float)
    elapsed = data.time - data.time[first[block]]
    delay = sums(elapsed) / count
    blur = (2 * sums((index - first[block]) * elapsed) / count - (count - 1) * delay) / count
    gap = _gaps(data.time[first] + delay, data.path[first], total)
    return Blocks(sums(data.value) / count, count, gap, blur, total)


def spread_evenly(total: Int[Array, ""], size: int = _SAMPLE) -> Int[Array, " size"]:
    """Indices of a sample from `total` entries, for statistics that need not be precise."""
    # The golden-ratio sequence cannot fall in step with a periodic sampling scheme.
    return jnp.floor(jnp.arange(size) * 0.6180339887498949 % 1 * total).astype(jnp.int32)


def typical_gap(gap: Float[Array, " n"], total: Int[Array, ""]) -> Float[Array, ""]:
    """The median gap, raised where sampling comes in bursts so that 8 of it cover nine in ten."""
    sample = gap[spread_evenly(total)]
    sample = jnp.where((sample > 0) & jnp.isfinite(sample), sample, jnp.nan)
    median, long = jnp.nanquantile(sample, jnp.array([0.5, 0.9]), method="lower")
    return jnp.maximum(median, long / 8)


def sum_over_chunks(
    terms: Callable[[Int[Array, " width"]], Sums], total: Int[Array, ""], width: int
) -> Sums:
    """Add up `terms(indices)` over consecutive runs of `width` indices that cover `total`."""
    offsets = jnp.arange(width)
    terms = jax.jit(terms)  # Traced once for the shapes and the loop together.
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(terms, offsets))

    def add(chunk: Array, sums: Sums) -> Sums:
        return jax.tree.map(jnp.add, sums, terms(chunk * width + offsets))

    return jax.lax.fori_loop(0, -(-total // width), add, zeros)


def _gaps(time: Array, path: Array, total: Array) -> Array:
    index = jnp.arange(len(time))
    follows = (index > 0) & (index < total) & (path == jnp.roll(path, 1))
    return jnp.where(follows, time - jnp.roll(time, 1), jnp.inf)
