"""A goodness-of-fit test, from the equations that a contrast leaves unused."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincc

from ..estimation.contrast import Contrast
from ..estimation.problem import Problem
from ..estimation.solution import Solution
from ..numerics.batching import broadcast, chunk_size, concatenate, map_chunks, take

_FEWEST = 300  # observations, below which the equations' covariance is too rough


class GoodnessOfFit(NamedTuple):
    """A chi-square test. From a batch of fits each field is an array, NaN where the fit failed.

    Attributes:
        statistic: Hansen's statistic.
        df: Its degrees of freedom.
        p_value: The chance of a larger statistic, were the model and the noise law right.
    """

    statistic: Any
    df: Any
    p_value: Any


def goodness_of_fit(fit: Solution) -> GoodnessOfFit:
    """Test a fit, or each of a batch, against the series that it came from.

    A small p-value says that the drift or the volatility has the wrong shape, that the memory
    decays at the wrong pace, or that the noise is not as assumed. It works for either method,
    on times that lie on a regular grid.
    """
    single = np.ndim(fit.code) == 0
    if single and not fit.converged:
        raise ValueError(f"Only a converged fit can be tested. {fit.advice}")
    if fit.series is None:
        raise ValueError(
            "These fits were kept without their data. Test the result of `fit` or `fit_each`."
        )
    if np.max(fit.count) < _FEWEST:
        raise ValueError(
            f"The test needs {_FEWEST} observations. Look at `plot_residuals()` instead."
        )
    asked = fit.asked if single else take(fit.asked, 0)
    lags: Any = getattr(asked, "lags", None)
    lags = lags if np.size(lags) > 1 else None
    method, series = Contrast(lags=lags).adapted(fit.space, fit.series)
    inputs = fit.space, series, fit.estimate, np.asarray(fit.converged)
    inputs, members = (broadcast(inputs, 1), 1) if single else (inputs, len(fit.code))
    size = 1 if single else chunk_size(members, 4 * method.footprint(fit.space, series.y.shape[-1]))
    chunks = map_chunks(lambda rows: _test(method, *take(inputs, rows)), range(members), size)
    statistic, df, blocks = take(concatenate(list(chunks)), 0 if single else slice(None))
    if single and not df > 0:
        raise ValueError(
            "The model has more parameters than the test has equations. Use `diagnostics()`."
        )
    valid = np.where(fit.converged & (df > 0) & (fit.count >= _FEWEST), statistic, np.nan)[()]
    # Standardised by its own sample, the statistic is bounded: Hotelling's law, not quite χ².
    p_value = betaincc(
        df / 2, np.maximum(blocks - df, 1) / 2, np.minimum(valid / np.maximum(blocks, df + 1), 1)
    )
    return GoodnessOfFit(valid, np.asarray(df)[()], p_value)


@np.errstate(all="ignore")
def _test(method: Any, space: Any, series: Any, estimate: Any, active: Any) -> tuple:
    space = space._replace(origin=0 * estimate, scale=0 * estimate + 1)
    problem = Problem.of(space, series, active, estimate=estimate)
    return method.criterion(problem, active).hansen(active)
