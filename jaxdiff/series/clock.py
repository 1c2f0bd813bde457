"""When each row was observed."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ..numerics.tracing import is_traced
from ..status import Status
from .dates import DURATIONS, TEMPORAL, as_duration, as_index, clock_change, in_seconds
from .misreadings import LOCALIZE, check_precision, check_stamps
from .numbers import as_numbers, from_polars

_JITTER = 1e-3  # of a step: times this close to a regular grid are that grid, rounded


class Clock(NamedTuple):
    """The timing of one path, or of several that share it.

    Attributes:
        dt: The step, or the mean step.
        steps: The time since the row before (`dt` in the first), or `None` if that is `dt`.
        reading: How time was read, in words.
        stamps: The user's own name for each row.
        dated: Whether the unit is the second, rather than the user's own.
        doubts: What may have been misread.
    """

    dt: Any
    steps: Any
    reading: str
    stamps: pd.Index | None = None
    dated: bool = False
    doubts: tuple[str, ...] = ()

    @property
    def gaps(self) -> Any:
        return self.dt if self.steps is None else self.steps

    @classmethod
    def ticking(cls, dt: Any, stamps: pd.Index | None, strict: bool) -> Self:
        """One step a row, whatever the stamps say."""
        dt = as_duration(dt)
        dated = isinstance(dt, DURATIONS)
        step = pd.Timedelta(dt) / pd.Timedelta(seconds=1) if dated else as_numbers(dt, "dt")
        if np.ndim(step):
            raise ValueError(
                f"`dt` has shape {np.shape(step)}. Give one step, or one for each series. For "
                "uneven steps, give the time of each row as `times`."
            )
        if strict and not is_traced(step) and not 0 < step < np.inf:
            raise ValueError(f"dt = {dt}. {Status.BAD_TIMES.advice}")
        if isinstance(stamps, TEMPORAL) and not stamps.dropna().is_monotonic_increasing:
            raise ValueError(
                "The dates run backwards or out of order. Put the oldest first with "
                "y.sort_index(); or if the rows are in their true order, pass y.to_numpy()."
            )
        return cls(step, None, "one step a row", stamps, dated)

    @classmethod
    def at(cls, times: Any, strict: bool) -> Self:
        """Clock time. Unless `strict`, faults are left in the steps, to become a status."""
        if is_traced(times):
            gaps = jnp.diff(times)
            return cls(gaps.mean(), jnp.append(gaps.mean(), gaps), "the given times")
        dated, doubts = isinstance(times, TEMPORAL), []
        t, reading = in_seconds(times) if dated else (_since_least(times), "the given times")
        steps = np.diff(t)
        check_stamps(times)
        if strict:
            _check_order(times, t)
        if (row := clock_change(times)) is not None:
            doubts.append(
                f"The stamps have no time zone and jump by an hour at {times[row]}, as daylight "
                f"saving does. If it is that, the step there is wrong. {LOCALIZE}"
            )
        dt = steps.mean() if steps.size else 1.0
        rounding = 0.0 if dated else 2 * np.spacing(np.abs(times.to_numpy())).max(initial=0)
        offsets = np.abs(t - t[:1] - dt * np.arange(len(t)))
        regular = (offsets <= _JITTER * dt + min(rounding, dt / 4)).all()
        if not (regular or dated):
            check_precision(times)
        uneven = None if regular else np.append(dt, steps)
        return cls(dt, uneven, reading, times, dated, tuple(doubts))


def as_times(times: Any) -> Any:
    """An index of dates, durations or numbers; or a traced array."""
    times = as_numbers(times, "times") if is_traced(times) else from_polars(times)
    if np.ndim(times) != 1:
        raise ValueError(f"`times` has shape {np.shape(times)}. Give one time for each row.")
    if is_traced(times):
        return times
    if np.ma.isMaskedArray(times):
        return pd.Index(pd.Series(times))
    index = as_index(np.asarray(times) if isinstance(times, jax.Array) else times)
    if isinstance(index, TEMPORAL) or (
        isinstance(index.dtype, np.dtype) and index.dtype.kind in "iuf"
    ):
        return index
    if index.inferred_type == "string":
        raise TypeError(
            f"The times are text, such as {index[0]!r:.40}. Convert them with pd.to_datetime, "
            "giving their `format` so that days and months are not swapped, or pd.to_numeric."
        )
    return pd.Index(as_numbers(index, "times"))


def own_times(y: Any) -> pd.Index:
    """The date index of a series that came with neither `dt` nor `times`."""
    advice = "Give the step between rows as `dt`, or the time of each row as `times`."
    if not isinstance(y, pd.Series):
        raise ValueError(advice)
    if y.index.nlevels > 1:
        raise ValueError(f"The index has several levels. Pass one series for each group. {advice}")
    if not isinstance(index := as_times(y.index), TEMPORAL):
        raise ValueError(
            f"The index holds numbers, which may only count rows. {advice} If the index is time, "
            "that is times=y.index."
        )
    return index


def _since_least(times: pd.Index) -> np.ndarray:
    # Subtracting before converting keeps large integer stamps exact.
    values = times.to_numpy()
    if values.dtype.kind in "iu" and values.size:
        values = values.astype(np.uint64) - values.min().astype(np.uint64)
    return np.asarray(values, dtype=float)


def _check_order(times: pd.Index, t: np.ndarray) -> None:
    if not np.isfinite(t).all():
        row = int(np.argmin(np.isfinite(t)))
        raise ValueError(
            f"The time of row {row} is missing or not finite ({times[row]}). Drop that row, or "
            "give its time."
        )
    steps = np.diff(t)
    if steps.size and not steps.any():
        raise ValueError(f"Every row has the same time, {times[0]}. {Status.BAD_TIMES.advice}")
    if (steps >= 0).all():
        return
    if (steps <= 0).all():
        raise ValueError(
            f"The times run backwards, from {times[0]} to {times[-1]}. If the newest row is "
            "first, reverse the values and the times (y.sort_index(), or [::-1]). If they are "
            "ages or depths, time is their negative: reverse both and pass times=-age[::-1]."
        )
    row = 1 + int(np.argmax(steps < 0))
    cause = (
        f"That looks like the end of daylight saving. {LOCALIZE}"
        if clock_change(times[max(row - 64, 0) : row + 1]) is not None
        else "If the times are right, sort the rows by them (y.sort_index()). If they start again "
        "for each run, pass a list with one series for each. If they are dates, check that days "
        "and months were not swapped."
    )
    raise ValueError(
        f"The times are out of order: {times[row]} in row {row} follows {times[row - 1]}. {cause}"
    )
