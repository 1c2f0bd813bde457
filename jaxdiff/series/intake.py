"""From what users hold to a `Series` and its `Labels`."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..numerics.tracing import array_module, is_traced
from .clock import Clock, as_times, own_times
from .dates import SECONDS, as_index, unit_name
from .labels import Labels
from .misreadings import check_overlap
from .numbers import as_numbers, from_polars
from .series import Series, padded_length

_LEAST_ROWS = 2048  # a single series of up to this length shares its programs with all others


class _Block(NamedTuple):
    """Paths of one length on one clock. The rows of a plain array are read all at once."""

    y: Any
    y_sd: Any
    clock: Clock
    name: Hashable
    notes: tuple[str, ...]


def read_series(
    y: Any, *, dt: Any = None, times: Any = None, y_sd: Any = None, time_unit: str | None = None
) -> tuple[Series, Labels]:
    """One series, or a list of series that share their parameters."""
    if _is_nested(y):
        blocks = _read_each(y, dt, times, y_sd, strict=True)
        _refuse_records(blocks)
    else:
        blocks = [_read_path(y, dt, times, y_sd, strict=True)]
    time_unit, unit = _unit([block.clock for block in blocks], time_unit)
    shared = len(blocks) == 1 or (dt is not None and np.ndim(dt) == 0)
    return _joined(blocks, unit, shared), _labels(blocks, time_unit)


def read_batch(
    ys: Any, *, dt: Any = None, times: Any = None, y_sd: Any = None, time_unit: str | None = None
) -> tuple[Series, Labels]:
    """Series to be fitted separately: every leaf of the result has a leading batch axis.

    A fault in what the members share is an error. One in a member's own times becomes its status.
    """
    ys = from_polars(ys)
    if isinstance(ys, pd.DataFrame | Mapping):
        raise _several_columns(ys)
    if not _is_nested(ys):
        ys = as_numbers(ys, "ys")
        if ys.ndim != 2 or not len(ys):
            raise ValueError(
                f"`ys` has shape {ys.shape}. Pass a (series, time) array or a list of series; "
                "for one series, use fit."
            )
    if isinstance(ys, list | tuple) or np.ndim(dt) or _has_rows(times):
        blocks = _read_each(ys, dt, times, y_sd, strict=False)
    else:
        blocks = [_read_block(ys, None, dt, times, y_sd, strict=True)]
    time_unit, unit = _unit([block.clock for block in blocks], time_unit)
    return _stacked(blocks, unit), _labels(blocks, time_unit)


def as_series(y: Any, **timing: Any) -> Series:
    """`read_series`, without the labels."""
    return read_series(y, **timing)[0]


def as_batch(ys: Any, **timing: Any) -> Series:
    """`read_batch`, without the labels."""
    return read_batch(ys, **timing)[0]


def _is_nested(value: Any) -> bool:
    first: Any = value[0] if isinstance(value, list | tuple) and value else None
    return isinstance(first, list | tuple) or np.ndim(first) > 0


def _has_rows(value: Any) -> bool:
    return _is_nested(value) or getattr(value, "ndim", 0) == 2


def _read_each(paths: Any, dt: Any, times: Any, y_sd: Any, strict: bool) -> list[_Block]:
    """Read paths whose `dt`, `times` and `y_sd` are each shared, or given for every path."""

    def spread(name: str, value: Any, each: bool) -> list[Any]:
        if each and len(value) != len(paths):
            raise ValueError(
                f"There are {len(paths)} series, but `{name}` has {len(value)} items. Give one "
                "for each series, or one that they all share."
            )
        return list(value) if each else [value] * len(paths)

    timed_alone = bool(np.ndim(dt)) or _has_rows(times) or (dt is None and times is None)
    arguments = zip(
        paths,
        spread("dt", dt, np.ndim(dt) > 0),
        spread("times", times, _has_rows(times)),
        spread("y_sd", y_sd, _has_rows(y_sd)),
        strict=True,
    )
    blocks = []
    for number, path in enumerate(arguments):
        try:
            blocks.append(_read_path(*path, strict=strict or not timed_alone))
        except (TypeError, ValueError) as error:
            raise type(error)(f"Series {number} of the list: {error}") from None
    return blocks


def _read_path(y: Any, dt: Any, times: Any, y_sd: Any, strict: bool) -> _Block:
    y = from_polars(y)
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if isinstance(y, pd.DataFrame | Mapping):
        raise _several_columns(y)
    values = as_numbers(y, "y")
    if values.ndim != 1:
        raise ValueError(
            f"`y` has shape {values.shape}, but a series has one axis. To pool rows that share "
            "their parameters, pass a list: fit(model, list(y)). To fit each row on its own, use "
            "fit_each(model, y). If the series are columns, use y.T, or y[:, 0] for the first."
        )
    if strict and not values.size:
        raise ValueError("`y` is empty. Check the filter or slice that selected it.")
    if dt is None and times is None:
        times = own_times(y)
    for name, other in (("times", times), ("y_sd", y_sd)):
        if isinstance(y, pd.Series) and isinstance(other, pd.Series) and _disagree(y, other):
            raise ValueError(
                f"`y` and `{name}` are pandas Series whose rows differ or are in another order. "
                f"Align them: {name}.loc[y.index]."
            )
    return _read_block(values[None], y, dt, times, y_sd, strict)


def _disagree(*pair: pd.Series) -> bool:
    """Whether two indexes say that rows in the same position are different rows."""
    one, other = (series.index for series in pair)
    counts_rows = any(index.equals(pd.RangeIndex(len(index))) for index in (one, other))
    return not one.equals(other) and (not counts_rows or one.isin(other).all())


def _read_block(y: Any, source: Any, dt: Any, times: Any, y_sd: Any, strict: bool) -> _Block:
    if dt is not None and times is not None:
        raise ValueError("Give either the step `dt` or the observation `times`, not both.")
    labelled = isinstance(source, pd.Series)
    name = source.name if labelled else None
    y_sd = None if y_sd is None else _read_errors(y_sd, y)
    if dt is not None:
        counts_rows = not labelled or source.index.equals(pd.RangeIndex(len(source)))
        clock = Clock.ticking(dt, None if counts_rows else _stamps(source.index), strict)
        return _Block(y, y_sd, clock, name, ())
    times = own_times(source) if times is None else as_times(times)
    if len(times) != y.shape[1]:
        raise ValueError(
            f"There are {y.shape[1]} values but {len(times)} times. Give one time for each row; "
            "for a list of series, a list of their times."
        )
    notes: tuple[str, ...] = ()
    if not is_traced(y, times, y_sd) and len(times):
        copies = _copies(y, times)
        if copies.any():
            notes = (f"{copies.sum():,} rows repeat the time and value before them: left out.",)
        elif len(y) == 1:
            check_overlap(y[0], times)
        keep = ~copies & ~(times.isna() & np.isnan(y).all(0))
        if strict and not keep.any():
            raise ValueError("Every time and every value is missing. Check how the file was read.")
        if not keep.all():
            y, times, y_sd = y[:, keep], times[keep], None if y_sd is None else y_sd[:, keep]
    return _Block(y, y_sd, Clock.at(times, strict), name, notes)


def _stamps(index: pd.Index) -> pd.Index:
    return index if index.nlevels > 1 else as_index(index)


def _copies(y: np.ndarray, times: pd.Index) -> np.ndarray:
    """Rows that were written twice.

    Were they taken as fresh measurements, their perfect agreement would prove the noise zero.
    Where any repeated time has differing values, the repeats are real, and agreement is chance.
    """
    repeats = np.append(False, times[1:] == times[:-1])
    before, after = y[:, :-1][:, repeats[1:]], y[:, repeats]
    if (np.abs(after - before) > 0).any():
        return np.zeros_like(repeats)
    repeats[repeats] = (after == before).all(0)
    return repeats


def _read_errors(y_sd: Any, y: Any) -> Any:
    y_sd = as_numbers(y_sd, "y_sd")
    if y_sd.shape not in {(), y.shape[1:], y.shape, (len(y), 1)}:
        raise ValueError(
            f"`y_sd` has shape {y_sd.shape}, but the series has {y.shape[1]} rows. Give one "
            "standard deviation for each row, or one for all."
        )
    xp = array_module(y, y_sd)
    y_sd = xp.where(xp.isnan(y), 1.0, y_sd)
    if xp is np and (bad := np.argwhere(~((y_sd >= 0) & (y_sd < np.inf)))).size:
        raise ValueError(
            f"`y_sd` is {y_sd[tuple(bad[0])]} in row {bad[0, 1]}. Give every observed row a "
            "finite standard deviation, or zero if it is exact; or mark its value missing with NaN."
        )
    return y_sd


def _several_columns(table: Any) -> ValueError:
    return ValueError(
        f"The table has the columns {list(table)!r:.120}. For one of them, pass table[name]. To "
        "pool columns that share their parameters, pass a list: fit(model, [table[c] for c in "
        "table]). To fit each on its own, pass that list to fit_each."
    )


def _refuse_records(blocks: list[_Block]) -> None:
    """A table's rows, as a list, look like many very short series."""
    if len(blocks) < 5 or {block.y.shape[1] for block in blocks} not in ({1}, {2}):
        return
    rows = [block.y[0] for block in blocks]
    if len(rows[0]) == 1 or (not is_traced(rows) and (np.diff(rows, axis=0) > 0).all(0).any()):
        raise ValueError(
            "`y` is a list of a table's rows, such as (time, value) pairs, but a list of lists "
            "means several series to pool. Pass the values as one flat list, and any times as "
            "`times`."
        )


def _joined(blocks: list[_Block], unit: float, shared: bool) -> Series:
    """Paths end to end. Unless they `shared` a step, it is that of them all, or their mean."""
    xp = array_module([(b.y, b.y_sd, b.clock.dt) for b in blocks])
    lengths: Any = np.array([block.y.shape[1] for block in blocks])
    length: Any = np.asarray(lengths.sum())
    gaps = np.maximum(lengths - 1, 0)
    width = padded_length(int(length), _LEAST_ROWS)

    def joined(parts: list[Any], fill: Any) -> Any:
        rows = [xp.broadcast_to(part, (1, n))[0] for part, n in zip(parts, lengths, strict=True)]
        return xp.concatenate([*rows, xp.full(width - length, fill, float)])

    first: Any = np.zeros(width, bool)
    first[(np.cumsum(lengths) - lengths)[lengths > 0]] = True
    dts = xp.asarray([block.clock.dt for block in blocks], float)
    dt = dts[0] if shared else dts @ gaps / max(gaps.sum(), 1)
    alike = shared or (not is_traced(dts) and np.allclose(dts[gaps > 0], dt, rtol=1e-9, atol=0))
    steps = None
    if not alike or any(block.clock.steps is not None for block in blocks):
        steps = xp.where(first, dt, joined([block.clock.gaps for block in blocks], dt)) / unit
    inputs = {} if blocks[0].y_sd is None else {"y_sd": joined([b.y_sd for b in blocks], 1.0)}
    y = joined([block.y for block in blocks], np.nan)
    return Series(y, first, length, xp.asarray(dt / unit), steps, inputs)


def _stacked(blocks: list[_Block], unit: float) -> Series:
    """Paths side by side, each a series of its own."""
    xp = array_module([(b.y, b.y_sd, b.clock.dt) for b in blocks])
    counts, lengths = np.transpose([block.y.shape for block in blocks])
    width = padded_length(int(lengths.max()))

    def stacked(tables: list[Any], fills: list[Any]) -> Any:
        parts = [
            xp.concatenate(
                [xp.broadcast_to(table, (count, n)), xp.full((count, width - n), fill, float)], 1
            )
            for table, fill, count, n in zip(tables, fills, counts, lengths, strict=True)
        ]
        return parts[0] if len(parts) == 1 else xp.concatenate(parts)

    dts, steps, inputs = [block.clock.dt for block in blocks], None, {}
    if any(block.clock.steps is not None for block in blocks):
        steps = stacked([block.clock.gaps for block in blocks], dts) / unit
    if blocks[0].y_sd is not None:
        inputs["y_sd"] = stacked([block.y_sd for block in blocks], [1.0] * len(blocks))
    y = stacked([block.y for block in blocks], [np.nan] * len(blocks))
    first: Any = np.broadcast_to(np.arange(width) == 0, y.shape)
    dt = xp.repeat(xp.asarray(dts, float), counts)
    return Series(y, first, lengths.repeat(counts), dt / unit, steps, inputs)


def _unit(clocks: list[Clock], time_unit: str | None) -> tuple[str | None, float]:
    """The name of the unit of time, and its length in the clocks' own unit."""
    if not isinstance(time_unit, str | None):
        raise TypeError(f"time_unit = {time_unit!r}. Give its name, such as 'day'.")
    if not any(clock.dated for clock in clocks):
        return time_unit, 1.0
    if not all(clock.dated for clock in clocks):
        raise ValueError("Some series have dates and others plain numbers. Give all the same kind.")
    name = unit_name(time_unit, float(np.median([clock.dt for clock in clocks])))
    return name, SECONDS[name]


def _labels(blocks: list[_Block], time_unit: str | None) -> Labels:
    def each(items: list[Any]) -> tuple[Any, ...]:
        if all(item is None for item in items):
            return ()
        return tuple(item for item, b in zip(items, blocks, strict=True) for _ in range(len(b.y)))

    doubts = dict.fromkeys(doubt for block in blocks for doubt in block.clock.doubts)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=5)
    return Labels(
        time_unit,
        " and ".join(dict.fromkeys(block.clock.reading for block in blocks)),
        each([block.name for block in blocks]),
        each([block.clock.stamps for block in blocks]),
        (*doubts, *dict.fromkeys(note for block in blocks for note in block.notes)),
    )
