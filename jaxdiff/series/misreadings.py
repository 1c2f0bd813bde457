"""Times that were probably not meant as they stand. Each is refused, with its remedy."""

import numpy as np
import pandas as pd

LOCALIZE = "Give the stamps their zone: y.tz_localize('Europe/Paris', ambiguous='infer'), say."


def check_stamps(times: pd.Index) -> None:
    """Refuse dates that were parsed wrongly or not at all, and times that rounding has spoilt."""
    if len(times) < 3 or times.hasnans:
        return
    if isinstance(times, pd.DatetimeIndex) and _looks_swapped(times):
        raise ValueError(
            "The dates are far more even with their days and months swapped. Parse them again, "
            "with their `format`. If they are right, pass times=dates - dates[0]."
        )
    if times.dtype.kind not in "iuf":
        return
    if form := _calendar_format(times):
        raise ValueError(
            f"The times look like dates, such as {int(times[0])}, whose differences are not "
            f"durations. Convert them: pd.to_datetime(times.astype(int).astype(str), "
            f"format='{form}'). If they are plain numbers, subtract the first."
        )


def check_precision(times: pd.Index) -> None:
    """Refuse uneven times whose steps are blurred by having been held as float32."""
    values, single = times.to_numpy(), times.to_numpy(np.float32)
    largest = np.abs(single).max()
    # Beyond 2**24, values that all fit a float32 came from one, whatever their type is now.
    was_single = values.dtype == np.float32 or (largest > 2**24 and (values == single).all())
    if was_single and np.spacing(largest) > 0.05 * np.median(np.abs(np.diff(single))):
        raise ValueError(
            f"The times were rounded to float32, which tells {largest:.0f} apart only in steps of "
            f"{np.spacing(largest):g}. Read them again as float64 or int64, or give `dt`."
        )


def check_overlap(y: np.ndarray, times: pd.Index) -> None:
    """Refuse a stretch that was downloaded twice: its two copies would prove the noise zero."""
    repeats, changes = np.asarray(times[1:] == times[:-1]), np.abs(np.diff(y))
    rows, between = np.flatnonzero(repeats), changes[~repeats & ~np.isnan(changes)]
    if not 5 <= len(rows) < 0.9 * len(between):
        return
    is_stretch = np.mean(np.diff(rows) <= 3) > 0.8
    if is_stretch and np.mean(changes[rows] < 0.05 * np.median(between)) > 0.5:
        raise ValueError(
            f"{len(rows):,} rows from {times[rows[0]]} on appear twice, nearly unchanged, as where "
            "two downloads overlap. Keep one of each: y[~y.index.duplicated(keep='last')]."
        )


def _looks_swapped(index: pd.DatetimeIndex) -> bool:
    """Whether the swap turns dates with huge gaps into a calendar with none beyond a holiday's."""
    days = pd.DatetimeIndex(np.unique(index.tz_localize(None).to_numpy("datetime64[D]")))
    if len(days) < 12:
        return False
    months = (12 * (days.year - 1970) + days.day - 1).to_numpy().astype("datetime64[M]")
    swapped = months.astype("datetime64[D]") + (days.month.to_numpy() - 1)

    def unevenness(dates: np.ndarray) -> float:
        steps = np.diff(np.unique(dates.astype("datetime64[D]")).astype(int))
        return steps.max() / np.median(steps)

    given = days.to_numpy()
    return unevenness(given) > 20 and unevenness(np.where(days.day <= 12, swapped, given)) <= 5


def _calendar_format(times: pd.Index) -> str | None:
    """How whole numbers spell dates that run into another month or year, if they do."""
    for form, unit in ("%Y%m", 1), ("%Y%m%d", 100), ("%Y%m%d%H", 10**4), ("%Y%m%d%H%M", 10**6):
        values = times.to_numpy()
        if not (160_000 * unit < values.min() and values.max() < 220_000 * unit):
            continue
        if (values % 1).any() or np.ptp(values // 100) == 0:
            continue
        text = values.astype(np.int64).astype(str)
        if not pd.to_datetime(text, format=form, errors="coerce").hasnans:
            return form
    return None
