"""A goodness-of-fit test, from the equations that a contrast leaves unused."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import betaincc

from ..contrast import Contrast
from ..contrast.misfit import misfit
from ..estimating import Problem, sketch_of
from ..numerics.batching import chunk_size, concatenate, map_chunks, take
from ..numerics.compiling import compiled, compiled_for_each
from ..parameters import NOISE_SD, ParameterSpace
from ..series import Series
from .result import Fit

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


def goodness_of_fit(fit: Fit) -> GoodnessOfFit:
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
    lags = (
        asked.lags
        if isinstance(asked, Contrast) and asked.lags is not None and len(asked.lags) > 1
        else None
    )
    method, series = Contrast(lags=lags).adapted(fit.space, fit.series)
    method, inputs = method.at_rung(1), (fit.space, series, fit.estimate)
    if single:
        statistic, df, blocks = _test_one(method, *inputs)
    else:
        size = chunk_size(len(fit.code), 4 * method.footprint(fit.space, series.y[0].size))
        chunks = map_chunks(
            lambda rows: _test_each(method, *take(inputs, rows)), range(len(fit.code)), size
        )
        statistic, df, blocks = concatenate(list(chunks))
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


def _test(
    method: Contrast, space: ParameterSpace, series: Series, estimate: Float[Array, " p"]
) -> tuple[Array, Array, Array]:
    sketch = sketch_of(space, series)
    # A noise level at zero has no logarithm.
    estimate = jnp.where(
        (np.array(space.names) == NOISE_SD) & (estimate == 0), 1e-3 * sketch.noise_sd, estimate
    )
    problem = Problem(
        dataclasses.replace(space, origin=space.origin + space.scale * space.coordinates(estimate)),
        series,
        sketch,
    )
    return misfit(method.compare(problem), sketch, problem.start)


_test_one = compiled(_test)
_test_each = compiled_for_each(_test, False, True, True, True)
