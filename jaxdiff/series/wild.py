"""Rows that cannot belong to the series: leaps away and straight back, and codes for "missing"."""

from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float

from ..numerics.tracing import array_module, possibly
from .series import Series

WILD = 10.0  # mean changes: 8 sds of a normal one, and a Laplace error once in a million rows
_LONGEST_RUN = 5
_NEIGHBOURS = 8  # changes on each side that give the local scale
_NINES = np.array([99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999, 9999999])


def wild_rows(series: Series, threshold: float, least: Any = 0.0) -> Bool[Array, "*batch rows"]:
    """Short runs that lie `threshold` mean changes from the rows on both sides of them.

    The mean is that of the series or of the neighbourhood, or `least`, whichever is the largest.
    A run at an end of a path has one side.
    """
    xp, kept = array_module(series, least), series
    if not series.is_complete:
        kept = series.only(series.mask)
    linked = kept.held & ~kept.first
    # A long gap excuses a large change, as it does Brownian motion's.
    excuse = 1.0 if kept.steps is None else xp.sqrt(xp.maximum(kept.steps / kept.dt[..., None], 1))
    sizes = xp.where(linked, xp.abs(kept.y - xp.roll(kept.y, 1, -1)) / excuse, 0.0)

    def mean(rows: Any) -> Any:
        return xp.sum(sizes, -1, where=rows, keepdims=True) / rows.sum(-1, keepdims=True).clip(1)

    usual = xp.maximum(mean(linked & (sizes <= threshold * mean(linked))), least)
    wild = xp.zeros(sizes.shape, bool)
    if not possibly(sizes > threshold * usual):
        return wild

    def ahead(rows: Any, by: int) -> Any:
        return xp.roll(rows, -by, -1)

    nearby = sum(ahead(sizes, by) for by in range(_NEIGHBOURS)) / (2 * _NEIGHBOURS)
    excuse, path = excuse + 0 * sizes, xp.where(kept.held, kept.path, -1)
    for length in range(1, _LONGEST_RUN + 1):
        has_before, has_after = linked, ahead(linked, length)
        before = xp.where(has_before, ahead(kept.y, -1), ahead(kept.y, length))
        after = xp.where(has_after, ahead(kept.y, length), before)
        run = xp.stack([ahead(kept.y, by) for by in range(length)])
        away = xp.minimum(xp.abs(run - before), xp.abs(run - after)).min(0)
        local = has_before * ahead(nearby, -_NEIGHBOURS) + has_after * ahead(nearby, length + 1)
        local *= 1 + (has_before != has_after)
        scale = xp.maximum(local, usual) * xp.maximum(excuse, ahead(excuse, length))
        starts = (away > threshold * scale) & (xp.abs(after - before) < away / 2)
        starts &= (path == ahead(path, length - 1)) & (usual > 0)
        # A path that starts far from equilibrium goes on falling after its first leap.
        onward = xp.sign(kept.y - after) * (after - ahead(kept.y, length + 1))
        starts &= has_before | ~(onward > threshold / 3 * usual)
        for by in range(length):
            wild |= ahead(starts, -by)
    if kept is series:
        return wild
    return series.mask & xp.take_along_axis(wild, (xp.cumsum(series.mask, -1) - 1).clip(0), -1)


def tamed(series: Series, wild: Bool[Array, "members rows"]) -> Series:
    """With its nearest sound neighbour in each wild row. A gap would need other programs."""
    y, path, tame = np.array(series.y), series.path, series.mask & ~wild
    for member, row in np.argwhere(wild):
        sound = np.flatnonzero(tame[member] & (path[member] == path[member, row]))
        y[member, row] = y[member, sound[np.argmin(abs(sound - row))]] if sound.size else np.nan
    return series._replace(y=y)


def missing_code(series: Series) -> Float[Array, "*batch"]:
    """A value far from all the rest, and made of nines, or whole and recurring; or NaN."""
    xp, y = array_module(series), series.y
    found = xp.full(y.shape[:-1], np.nan)
    for extreme, far in (xp.min, np.inf), (xp.max, -np.inf):
        value = extreme(y, -1, where=series.mask, initial=far)
        is_it = y == value[..., None]
        rest = series.mask & ~is_it
        low = xp.min(y, -1, where=rest, initial=np.inf)
        high = xp.max(y, -1, where=rest, initial=-np.inf)
        apart = (low < high) & (xp.maximum(low - value, value - high) > high - low)
        if not possibly(apart):
            continue
        nines = (xp.abs(xp.abs(value)[..., None] / _NINES - 1) < 1e-7).any(-1)
        # Counts and rounded values recur by themselves, as may the start of pooled paths.
        is_fine = 20 * (rest & (y == xp.roll(y, 1, -1))).sum(-1) < rest.sum(-1)
        recurs = is_fine & (value % 1 == 0) & ((is_it & ~series.first).sum(-1) > 1)
        found = xp.where(apart & (nines | recurs), value, found)
    return found


def listed(series: Series, rows: np.ndarray) -> str:
    """Some rows of a single series in words, counted from zero in each path."""
    within, pooled = rows - series.latest(series.first)[rows], len(series.paths) > 1
    places = zip(within[:8], series.path[rows], strict=False)
    names = ", ".join(f"{row}" + f" of series {path}" * pooled for row, path in places)
    return (
        "row" + "s" * (len(rows) > 1) + f" {names}" + f" and {len(rows) - 8} more" * (len(rows) > 8)
    )
