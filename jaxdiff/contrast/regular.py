"""Putting observation times back on the regular grid that the contrast needs."""

from typing import Any

import numpy as np

from ..numerics.tracing import is_traced
from ..series import Series, padded_length

_JITTER = 0.01  # of a step: the rounding that time stamps may carry
_SPARSEST = 20  # grid points for each observation, beyond which few pairs would be left


def on_regular_grid(series: Series) -> Series:
    """The series, or each of a batch, with its gaps as missing values."""
    if series.steps is None:
        return series
    if is_traced(series):
        raise ValueError(
            "Under jit or vmap the contrast needs `dt`, with NaN in any gaps. For `times`, use "
            "Likelihood()."
        )
    y, steps, lengths = np.asarray(series.y), np.asarray(series.steps), np.asarray(series.lengths)
    column = np.arange(y.shape[-1])
    held = column < lengths[..., None]
    gaps = np.where(held & (column > 0), steps, np.nan)
    members: dict[str, Any] = {"axis": (-2, -1), "keepdims": True}
    with np.errstate(divide="ignore", invalid="ignore"):
        shortest = np.nanmin(gaps, **members)
        unit = np.nanmean(np.where(gaps <= 1.5 * shortest, gaps, np.nan), **members)
        counts = np.round(gaps / unit)
        dt = np.nansum(gaps, **members) / np.nansum(counts, **members)
        off_grid = not (shortest > 0).all() or (np.abs(gaps / dt - counts) > _JITTER).any()
    if off_grid or np.nanmean(counts) > _SPARSEST:
        raise ValueError(
            "The contrast needs times on a regular grid, gaps allowed, and these are irregular or "
            "repeated. Use method=Likelihood(), or pass `dt` to count one step a row."
        )
    rows = np.nancumsum(counts, axis=-1).astype(int)
    lengths = rows[..., -1] + 1
    regular: Any = np.full((*y.shape[:-1], padded_length(int(lengths.max()))), np.nan)
    regular[(*np.nonzero(held)[:-1], rows[held])] = y[held]
    return Series(regular, lengths, dt[..., 0, 0])
