"""Putting observation times back on the regular grid that the contrast needs."""

from typing import Any

import numpy as np

from ...numerics.tracing import is_traced
from ...series import Series, padded_length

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
    gaps = np.where(series.held & ~series.first, series.steps, np.nan)
    members: dict[str, Any] = {"axis": -1, "keepdims": True}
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
    rows = np.nancumsum(np.where(series.first, 1, counts), axis=-1).astype(int) - 1
    length: Any = np.asarray(rows[..., -1] + 1)
    held = series.held
    shape = (*length.shape, max(padded_length(int(length.max())), held.shape[-1]))
    y: Any = np.full(shape, np.nan)
    first: Any = np.zeros(shape, bool)
    places = (*np.nonzero(held)[:-1], rows[held])
    y[places], first[places] = series.y[held], series.first[held]
    return Series(y, first, length, dt[..., 0])
