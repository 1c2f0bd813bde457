"""Results for each row, put back on the user's own index."""

import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from . import filtering

if TYPE_CHECKING:
    from .result import Fit


def states(fit: "Fit", level: float, smoothed: bool) -> pd.DataFrame:
    return _table(fit, filtering.states(fit, level, smoothed=smoothed)._asdict(), _indices(fit))


def residuals(fit: "Fit") -> pd.Series:
    return _table(fit, {"residual": filtering.residuals(fit)}, _indices(fit))["residual"]


def forecast(fit: "Fit", steps: Any, horizons: Any, level: float, observed: bool) -> pd.DataFrame:
    if (steps is None) == (horizons is None):
        raise ValueError("Give either a number of `steps` or the `horizons`, in the unit of time.")
    if horizons is None:
        if not isinstance(steps, int | np.integer) or operator.index(steps) < 1:
            raise ValueError(f"steps = {steps}: give a whole number from 1, or use `horizons`.")
        horizons = float(fit.data.dt) * np.arange(1, steps + 1)
    band = filtering.forecast(fit, horizons, level, observed=observed)
    index = pd.Index(np.atleast_1d(horizons), name="horizon")
    return _table(fit, band._asdict(), [index] * len(fit.data.y))


def _indices(fit: "Fit") -> list[pd.Index]:
    stamps = [fit.labels.index(path) for path in range(len(fit.data.y))]
    return [
        pd.RangeIndex(int(length)) if index is None else index
        for index, length in zip(stamps, fit.data.lengths, strict=True)
    ]


def _table(fit: "Fit", columns: Mapping[str, np.ndarray], indices: list[pd.Index]) -> pd.DataFrame:
    """(paths, time) arrays as one table; that of pooled paths has them as an outer level."""
    tables = [
        pd.DataFrame({name: rows[path, : len(index)] for name, rows in columns.items()}, index)
        for path, index in enumerate(indices)
    ]
    if len(tables) == 1:
        return tables[0]
    return pd.concat(tables, keys=fit.labels.keys(len(tables)), names=["series"])
