"""The one form of the data."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..numerics.record import Record
from ..numerics.tracing import array_module, is_traced

Rows = Float[Array, "*batch rows"]


class Series(Record):
    """One or more paths that share their parameters, end to end, and then padding.

    Attributes:
        y: The observations; NaN where missing or padded. Compute with `values` and `mask`.
        first: Whether a row starts a path.
        length: The number of rows before the padding.
        dt: The step if it is regular, or else a typical one.
        steps: The time since the row before (`dt` in first and padded rows), or `None` if regular.
        inputs: What else is known of each row, such as `y_sd`; one in padded rows.
    """

    y: Rows
    first: Bool[Array, "*batch rows"]
    length: Int[Array, "*batch"]
    dt: Float[Array, "*batch"]
    steps: Rows | None = None
    inputs: dict[str, Rows] = dataclasses.field(default_factory=dict)

    @property
    def _xp(self) -> Any:
        return array_module(self)

    @property
    def mask(self) -> Bool[Array, "*batch rows"]:
        return self.y == self.y

    @property
    def values(self) -> Rows:
        """The observations with zero in the gaps, so that gradients stay finite."""
        return self._xp.where(self.mask, self.y, 0.0)

    @property
    def count(self) -> Int[Array, "*batch"]:
        return self.mask.sum(-1)

    @property
    def is_complete(self) -> bool:
        """Whether it is known that no row is missing."""
        return not is_traced(self.y, self.length) and bool(np.all(self.count == self.length))

    @property
    def held(self) -> Bool[Array, "*batch rows"]:
        """Whether a row is not padding."""
        return self.length[..., None] > np.arange(self.y.shape[-1])

    @property
    def path(self) -> Int[Array, "*batch rows"]:
        """The number of each row's path."""
        return self._xp.cumsum(self.first, axis=-1, dtype=np.int32) - 1

    @property
    def paths(self) -> list[slice]:
        """The rows of each path of a single, concrete series."""
        starts = np.flatnonzero(self.first).tolist()
        return [slice(*ends) for ends in zip(starts, [*starts[1:], int(self.length)], strict=True)]

    @property
    def gaps(self) -> Rows:
        """The time since the row before, in every row."""
        steps = self.dt[..., None] if self.steps is None else self.steps
        return self._xp.broadcast_to(steps, self.y.shape)

    @property
    def clock(self) -> Rows:
        """A time for each row. Only its changes within a path mean anything."""
        if self.steps is None:
            return self.dt[..., None] * np.arange(self.y.shape[-1])
        return self._xp.cumsum(self.steps, axis=-1)

    @property
    def elapsed(self) -> Rows:
        """The time of each row since the first of its path."""
        return self.clock - self._xp.take_along_axis(self.clock, self.latest(self.first), axis=-1)

    @property
    def later(self) -> Bool[Array, "*batch rows"]:
        """Whether an observation of its path precedes a row."""
        before = self._xp.roll(self.latest(self.mask), 1, axis=-1)
        return ~self.first & (before >= self.latest(self.first))

    def latest(self, flags: Bool[Array, "*batch rows"]) -> Int[Array, "*batch rows"]:
        """The last flagged row up to each, or -1."""
        rows = array_module(flags).where(flags, np.arange(flags.shape[-1], dtype=np.int32), -1)
        accumulate: Any = jax.lax.cummax if is_traced(rows) else np.maximum.accumulate
        return accumulate(rows, axis=rows.ndim - 1)

    def from_first_observations(self) -> Self:
        """The series in which a path starts afresh in every row until it has been observed."""
        return self if self.is_complete else self._replace(first=self.held & ~self.later)

    def only(self, kept: Bool[Array, "*batch rows"]) -> Self:
        """Some rows, moved to the front, with the times between them."""
        xp, length = array_module(self, kept), kept.sum(-1)
        order = xp.argsort(~kept, axis=-1, stable=True)
        held = np.arange(kept.shape[-1]) < length[..., None]

        def moved(rows: Any, fill: Any) -> Any:
            return xp.where(held, xp.take_along_axis(xp.asarray(rows), order, axis=-1), fill)

        first = held & (xp.diff(moved(self.path, 0), axis=-1, prepend=-1) > 0)
        steps = xp.diff(moved(self.clock, 0.0), axis=-1, prepend=0.0)
        inner = held & ~first
        dt = xp.where(inner, steps, 0.0).sum(-1) / xp.maximum(inner.sum(-1), 1)
        inputs = {name: moved(rows, 1.0) for name, rows in self.inputs.items()}
        steps = xp.where(inner, steps, dt[..., None])
        return type(self)(moved(self.y, np.nan), first, length, dt, steps, inputs)

    def trimmed(self, rows: int) -> Self:
        """With less padding."""
        return jax.tree.map(lambda a: a[..., :rows] if a.ndim == self.y.ndim else a, self)

    def subdivided(self, parts: int) -> Self:
        """The series with each step cut into parts, by rows that were not observed."""
        y, first, steps, inputs = jax.tree.map(
            lambda rows: jnp.repeat(rows, parts, axis=-1),
            (self.y, self.first, self.steps, self.inputs),
        )
        y = jnp.where(np.arange(y.shape[-1]) % parts == parts - 1, y, np.nan)
        steps = None if steps is None else steps / parts
        return type(self)(y, first, parts * self.length, self.dt / parts, steps, inputs)


def padded_length(length: int, least: int = 64) -> int:
    """Round up, so that nearby lengths share a compiled program; finely where padding costs."""
    power = max(1 << max(length - 1, 0).bit_length(), least)
    unit = power if power <= 2**14 else power // 8
    return max(-(-length // unit), 1) * unit
