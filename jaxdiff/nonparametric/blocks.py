"""Means of consecutive observations.

How many blocks there are depends on the data, so their arrays keep the length of the series and
only the first `total` entries count. `over_chunks` then does work for those entries alone.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..models.domain import SIDES
from ..numerics.record import Record
from ..series import Series
from .chunks import enumerate_flags, over_chunks

_SAMPLE = 2048


class Block(NamedTuple):
    """The mean of some observations.

    For a Brownian path, block means have exactly the law of single observations at the blocks'
    mean times with noise variance τ² / members - σ² blur. Both estimators rest on this.

    Attributes:
        gap: The time since the block before; infinite where there is none.
        blur: Half the mean time between two observations of the block.
    """

    value: Float[Array, "..."]
    members: Float[Array, "..."]
    gap: Float[Array, "..."]
    blur: Float[Array, "..."]


class Observations(Record):
    """The observed rows of all paths, end to end; entries from `total` on are padding.

    Values and times are looked up as needed, since copying a long series costs as much as a fit.
    """

    y: Float[Array, " n"]
    paths: Int[Array, " n"]
    dt: Float[Array, ""]
    clock: Float[Array, " n"] | None
    rows: Int[Array, " n"]
    total: Int[Array, ""]

    def value(self, index: Int[Array, "..."]) -> Float[Array, "..."]:
        return self.y[self.rows[index]]

    def path(self, index: Int[Array, "..."]) -> Int[Array, "..."]:
        return self.paths[self.rows[index]]

    def between(self, early: Int[Array, "..."], late: Int[Array, "..."]) -> Float[Array, "..."]:
        """The time from one observation to another; infinite if their paths differ."""
        start, end = self.rows[early], self.rows[late]
        if self.clock is None:
            time = (end - start) * self.dt
        else:
            time = self.clock[end] - self.clock[start]
        return jnp.where(self.path(early) == self.path(late), time, jnp.inf)

    def gap(self, index: Int[Array, "..."]) -> Float[Array, "..."]:
        """The time since the observation before; infinite where there is none."""
        inside = (index > 0) & (index < self.total)
        return jnp.where(inside, self.between(index - 1, index), jnp.inf)

    def typical_gap(self) -> Float[Array, ""]:
        return _typical(self.gap(spread_evenly(self.total)))


class Blocks(Record):
    """A division of the observations into blocks: where each starts, and its sum."""

    data: Observations
    first: Int[Array, " n+1"]
    sums: Float[Array, " n"]
    total: Int[Array, ""]

    def take(self, index: Int[Array, "..."]) -> Block:
        """The blocks at `index`. Out of range, the nearest one with an infinite gap."""
        inside = (index > 0) & (index < self.total)
        index = jnp.clip(index, 0, self.total - 1)
        before, first, end = (self.first[index + shift] for shift in (-1, 0, 1))
        between, count = self.data.between, (end - first).astype(float)
        # Within a block, times are taken as equally spaced, which random ones are on average.
        gap = jnp.where(inside, (between(before, first) + between(first - 1, end - 1)) / 2, jnp.inf)
        blur = between(first, end - 1) * (count + 1) / (6 * count)
        return Block(self.sums[index] / count, count, gap, blur)

    def typical_gap(self) -> Float[Array, ""]:
        return _typical(self.take(spread_evenly(self.total)).gap)

    def sample(self) -> Float[Array, " sample"]:
        """A sorted sample of the means."""
        return jnp.sort(self.take(spread_evenly(self.total)).value)

    def range(self) -> Float[Array, " 2"]:
        """The least and the greatest mean."""

        def extremes(index: Array) -> Array:
            return jnp.max(SIDES[:, None] * self.take(index).value, axis=1)

        return SIDES * over_chunks(extremes, self.total, _SAMPLE, jnp.maximum, -jnp.inf)


def observed(series: Series) -> Observations:
    """Drop the missing values and the padding."""
    y = series.y

    def record(rows: Array, index: Array, seen: Array, rank: Array) -> Array:
        return rows.at[jnp.where(seen, rank, len(y))].set(index, mode="drop")

    blank = jnp.zeros(len(y), jnp.int32)
    total, rows = enumerate_flags(lambda index: ~jnp.isnan(y[index]), record, blank, len(y))
    clock = None if series.steps is None else series.clock
    return Observations(y, series.path, series.dt, clock, rows, total)


def average(data: Observations, size: Int[Array, ""]) -> Blocks:
    """Average `size` observations at a time.

    A block ends early with its path or at a long gap, and never splits a repeated time stamp.
    """
    n, longest = len(data.rows), 1.5 * size * data.typical_gap()

    def opens(index: Array) -> Array:
        gap = data.gap(index)
        return (((index % size == 0) & (gap > 0)) | (gap > longest)) & (index < data.total)

    def record(
        state: tuple[Array, Array], index: Array, opened: Array, block: Array
    ) -> tuple[Array, Array]:
        first, sums = state
        value = jnp.where(index < data.total, data.value(index), 0.0)
        return first.at[jnp.where(opened, block, n + 1)].set(index, mode="drop"), sums.at[
            block
        ].add(value)

    start = jnp.full(n + 1, data.total), jnp.zeros(n)
    total, (first, sums) = enumerate_flags(opens, record, start, n)
    return Blocks(data, first, sums, total)


def spread_evenly(total: Int[Array, "..."], size: int = _SAMPLE) -> Int[Array, "... size"]:
    """Indices of a sample from `total` entries, for statistics that need not be precise."""
    # The golden-ratio sequence cannot fall in step with a periodic sampling scheme.
    return jnp.floor(jnp.arange(size) * 0.6180339887498949 % 1 * total).astype(jnp.int32)


def _typical(gaps: Float[Array, " sample"]) -> Float[Array, ""]:
    """The median gap, raised where sampling comes in bursts so that 8 of it cover nine in ten."""
    usable = (gaps > 0) & jnp.isfinite(gaps)
    ordered = jnp.sort(jnp.where(usable, gaps, jnp.inf))
    return jnp.maximum(ordered[usable.sum() // 2], ordered[usable.sum() * 9 // 10] / 8)
