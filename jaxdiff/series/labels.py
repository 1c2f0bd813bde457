"""The words and dates that come with a series. No computation reads them."""

import dataclasses
from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd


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

    def keys(self, count: int) -> list[Hashable]:
        """The paths' names if those tell them apart, and else their positions."""
        return list(self.names if len(set(self.names) - {None}) == count else range(count))

    def index(self, path: int = 0) -> pd.Index | None:
        return self.stamps[path] if self.stamps else None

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
