"""Dates and durations as seconds, and the units that they are reported in."""

import contextlib
import datetime
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.tseries.frequencies import to_offset

_HOUR, _DAY = 3600.0, 86400.0
SECONDS = {
    "nanosecond": 1e-9,
    "microsecond": 1e-6,
    "millisecond": 1e-3,
    "second": 1.0,
    "minute": 60.0,
    "hour": _HOUR,
    "day": _DAY,
    "week": 7 * _DAY,
    "month": 365.25 * _DAY / 12,
    "quarter": 365.25 * _DAY / 4,
    "year": 365.25 * _DAY,
}
_SHORT = {"ns": "nanosecond", "us": "microsecond", "ms": "millisecond", "s": "second"}
_SHORT |= {"min": "minute", "h": "hour", "d": "day", "D": "day", "W": "week", "Y": "year"}

DURATIONS = (datetime.timedelta, np.timedelta64)
TEMPORAL = (pd.DatetimeIndex, pd.PeriodIndex, pd.TimedeltaIndex)


def unit_name(time_unit: str | None, step: float) -> str:
    """The unit asked for, spelled out; by default, one that suits a step of so many seconds."""
    if time_unit is None:
        return "year" if step >= _DAY else "day" if step >= _HOUR else "second"
    name = _SHORT.get(time_unit, time_unit.lower().removesuffix("s"))
    if name not in SECONDS:
        raise ValueError(f"time_unit = {time_unit!r}. With dates, give one of {list(SECONDS)}.")
    return name


def as_index(times: Any) -> pd.Index:
    """Times as an index, of a temporal kind if they are dates or durations."""
    index = pd.Index(times)
    if isinstance(index.dtype, pd.ArrowDtype) and index.dtype.kind in "Mm":
        return (pd.DatetimeIndex if index.dtype.kind == "M" else pd.TimedeltaIndex)(index)
    kind = pd.api.types.infer_dtype(index)
    if index.dtype != object or kind not in ("date", "datetime", "time", "timedelta"):
        return index
    if kind in ("time", "timedelta"):
        return pd.to_timedelta(index.astype(str) if kind == "time" else index)
    # Stamps whose UTC offset changes along the series have no zone in common but UTC.
    return pd.to_datetime(index, utc=len({getattr(t, "tzinfo", 0) for t in index.dropna()}) > 1)


def in_seconds(index: pd.Index) -> tuple[Float[np.ndarray, " n"], str]:
    """The seconds since the earliest stamp, and how the calendar was read."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elapsed = _since_earliest(index)
    if isinstance(index, pd.TimedeltaIndex) or index.hasnans or len(index) < 2:
        return elapsed, "clock time"
    local = index.tz_localize(None)
    months = np.asarray(12 * local.year + local.month)
    one_a_month = np.array_equal(np.diff(months) == 0, np.diff(elapsed) == 0)
    # Business-day calendars move a month's first or last day by a long weekend at most.
    anchored = min(np.ptp(local.day), np.ptp(local.days_in_month - local.day)) <= 5
    if one_a_month and anchored:
        return (months - months.min()) * SECONDS["month"], "calendar months, all of one length"
    if not ((wall := _since_earliest(local)) % _DAY).any():
        return wall, "calendar days"
    return elapsed, "clock time"


def _since_earliest(index: pd.Index) -> Float[np.ndarray, " n"]:
    ticks = index.to_numpy() if getattr(index, "tz", None) is None else index.tz_convert(None)
    # In whole ticks first: a float cannot hold a date to the nanosecond, nor pandas a long span.
    counts = np.asarray(ticks).view(np.int64)
    known = ~index.isna()
    since = counts.view(np.uint64) - counts[known].min(initial=2**63 - 1).view(np.uint64)
    return np.where(known, since / (np.timedelta64(1, "s") / np.timedelta64(1, index.unit)), np.nan)


def clock_change(index: pd.Index) -> int | None:
    """The first row at which zoneless stamps jump by an hour when daylight saving could."""
    if not isinstance(index, pd.DatetimeIndex) or index.tz is not None or len(index) < 3:
        return None
    steps = np.diff(_since_earliest(index))
    usual = np.median(steps)
    if not 0 < usual <= _HOUR:
        return None
    rows = 1 + np.flatnonzero((np.abs(steps - usual) == _HOUR) | ((steps < 0) & (steps > -_HOUR)))
    at = index[rows]
    rows = rows[(at.day_of_week == 6) & (at.hour <= 4) & at.month.isin([3, 4, 9, 10, 11])]
    return int(rows[0]) if rows.size else None


def as_duration(dt: Any) -> Any:
    """Text such as "1D", or a pandas offset, as a duration. All else stays as it is."""
    if not isinstance(dt, str | pd.offsets.BaseOffset):
        return dt
    with contextlib.suppress(ValueError):
        dt = to_offset(dt)
    # pandas would read a bare number as nanoseconds.
    with contextlib.suppress(ValueError):
        if not str(dt).replace(".", "").isdigit():
            return pd.Timedelta(dt if isinstance(dt, str) else dt.nanos)
    raise ValueError(
        f"{dt!r} is not a duration of fixed length. Give one such as '1D' or '15min', or a number, "
        "such as 1 / 12 for a month in years."
    )
