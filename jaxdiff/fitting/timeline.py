"""Results for each row, put back on the user's own index."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..analysis import states as hidden
from ..estimation.solution import Solution
from ..series import Labels


def states(fit: Solution, labels: Labels, level: float, smoothed: bool) -> pd.DataFrame:
    return _by_row(fit, labels, hidden.states(fit, level, smoothed=smoothed)._asdict())


def residuals(fit: Solution, labels: Labels) -> pd.Series:
    return _by_row(fit, labels, {"residual": hidden.residuals(fit)})["residual"]


def forecast(
    fit: Solution, labels: Labels, steps: Any, horizons: Any, level: float, observed: bool
) -> pd.DataFrame:
    if (steps is None) == (horizons is None):
        raise ValueError("Give either a number of `steps` or the `horizons`, in the unit of time.")
    if horizons is None:
        if not isinstance(steps, int | np.integer) or operator.index(steps) < 1:
            raise ValueError(f"steps = {steps}: give a whole number from 1, or use `horizons`.")
        horizons = float(fit.data.dt) * np.arange(1, steps + 1)
    bands = hidden.forecast(fit, labels.durations(horizons, "horizons"), level, observed=observed)
    index = pd.Index(
        horizons if isinstance(horizons, pd.Index) else np.atleast_1d(horizons), name="horizon"
    )
    return _joined([pd.DataFrame(band._asdict(), index) for band in bands], labels)


def _by_row(fit: Solution, labels: Labels, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
    tables = [
        pd.DataFrame({name: values[rows] for name, values in columns.items()}, labels.index(path))
        for path, rows in enumerate(fit.data.paths)
    ]
    return _joined(tables, labels)


def _joined(tables: list[pd.DataFrame], labels: Labels) -> pd.DataFrame:
    """Pooled paths become an outer level."""
    if len(tables) == 1:
        return tables[0]
    joined = pd.concat(tables, keys=range(len(tables)), names=["series"])
    return joined.set_axis(joined.index.set_levels([labels.keys(len(tables))], level=[0]))
