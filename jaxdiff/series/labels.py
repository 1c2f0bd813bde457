"""The words and dates that come with a series. No computation reads them."""

import dataclasses
from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd

from .clock import as_times
from .dates import SECONDS, TEMPORAL, as_duration, in_seconds, unit_name
from .numbers import as_numbers, from_polars


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """What a summary or a plot says about the data.

    Attributes:
        time_unit: The unit of time of every rate and volatility, if it has a name.
        reading: How time was read.
        names: The name of each path, where any has one.
        stamps: The user's index for each path, where any has one.
        notes: What was done to the input, or may have been misread.
    """

    time_unit: str | None = None
    reading: str = "one step a row"
    names: tuple[Hashable, ...] = ()
    stamps: tuple[pd.Index | None, ...] = ()
    notes: tuple[str, ...] = ()

    def name(self, path: int = 0) -> Hashable:
        return self.names[path] if self.names else None

    def keys(self, count: int) -> pd.Index:
        """The paths' names if those tell them apart, and else their positions."""
        named = len(set(self.names) - {None}) == count
        return pd.Index(list(self.names if named else range(count)), tupleize_cols=False)

    def index(self, path: int = 0) -> pd.Index | None:
        return self.stamps[path] if self.stamps else None

    def durations(self, times: Any, name: str) -> np.ndarray:
        """Numbers or durations, or dates after the last row, in the unit of time."""
        times = from_polars(times) if np.ndim(from_polars(times)) else [times]
        if pd.api.types.infer_dtype(times) == "string":
            times = [as_duration(text) for text in times]
        if np.ndim(times) != 1 or not isinstance(index := as_times(times), TEMPORAL):
            return as_numbers(times, name)
        if self.time_unit is None:
            raise ValueError(
                f"`{name}` holds dates or durations, but the fit's unit of time has no name. Give "
                "numbers in the unit of its `dt` or `times`, or fit with `time_unit`."
            )
        unit = SECONDS[unit_name(self.time_unit, 0.0)]
        if isinstance(index, pd.TimedeltaIndex):
            return np.asarray(index / pd.Timedelta(seconds=1)) / unit
        stamps = self.index() if len(self.stamps) == 1 else None
        both = None if stamps is None or self.reading == Labels.reading else stamps.append(index)
        if not isinstance(both, TEMPORAL):
            raise ValueError(
                f"`{name}` holds dates, which takes one series fitted by dates of the same kind "
                "and time zone. Give durations or numbers."
            )
        seconds = in_seconds(both)[0][-len(index) - 1 :]
        return (seconds[1:] - seconds[0]) / unit

    def select(self, members: Any) -> Self:
        """The labels of some members of a batch."""

        def pick(items: tuple[Any, ...]) -> tuple[Any, ...]:
            rows = np.ravel(np.arange(len(items))[members]) if items else ()
            return tuple(items[row] for row in rows)

        return dataclasses.replace(self, names=pick(self.names), stamps=pick(self.stamps))

    # JAX compares and hashes the static fields of a pytree, which an index does not allow.
    def __hash__(self) -> int:
        return hash((self.time_unit, self.reading, self.names, self.notes, len(self.stamps)))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Labels)
            and hash(self) == hash(other)
            and all(
                mine is theirs or (mine is not None and mine.identical(theirs))
                for mine, theirs in zip(self.stamps, other.stamps, strict=True)
            )
        )
