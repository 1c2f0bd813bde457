"""Estimating the drift and the variance without a model."""

import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..estimation.parameters import ParameterSpace
from ..estimation.plan import ESTIMATED_GAUSSIAN
from ..estimation.screening import first_fault, raise_on_fault, screen
from ..fitting.verbs import ConvergenceWarning
from ..models import OrnsteinUhlenbeck
from ..numerics.compiling import compiled
from ..numerics.tracing import is_traced, on_host
from ..observations import Noise
from ..precision import require_x64
from ..series import Series, as_series
from ..series.wild import wild_rows
from ..status import Status
from .block_means import BlockMeans
from .blocks import observed, spread_evenly
from .penalised_splines import PenalisedSplines
from .result import NonparametricFit

_FEWEST_STEPS = 20
_WILD = 6.0  # mean changes; Gaussian noise would need an error of 7 sds


def fit_nonparametric(
    y: Any,
    *,
    dt: Any = None,
    times: Any = None,
    noise: Noise | None = ESTIMATED_GAUSSIAN,
    interval: tuple[Any, Any] | None = None,
    method: PenalisedSplines | BlockMeans | None = None,
    time_unit: str | None = None,
) -> NonparametricFit:
    """Estimate the drift b(x) and the variance σ²(x) of a noisy series as curves, with bands.

    It works under `jax.jit` and `jax.vmap`. There, bad values give a status in place of an error.

    Args:
        y: A series, with NaN where values are missing; or a list of series from one diffusion.
        dt: The time from one row to the next.
        times: The time of each row, in place of `dt`.
        noise: The measurement error, of which only the standard deviation is used.
            `Gaussian()` has it estimated, `Gaussian(sd=0.1)` gives it, and `None` is no noise.
        interval: The range of states on which to report the curves. By default, the range that
            the data support.
        method: `PenalisedSplines()`, the default, or Schmisser's `BlockMeans()`.
        time_unit: The unit in which dates and durations are measured, as in `fit`.
    """
    require_x64()
    method = PenalisedSplines() if method is None else method
    if not isinstance(method, PenalisedSplines | BlockMeans):
        raise TypeError(f"`method` is {method!r}. Pass jd.PenalisedSplines() or jd.BlockMeans().")
    series = as_series(y, dt=dt, times=times, time_unit=time_unit)
    # The curves include this model, so whatever input it refuses they must refuse too.
    code = screen(ParameterSpace.of(OrnsteinUhlenbeck, noise), series, (Status.TOO_SHORT,))
    level, wild = on_host(_known_level(noise)), series.mask & False
    if getattr(method, "corrected", True):
        # A given level counts its law's long tails in.
        wild = wild_rows(series, _WILD, 0.0 if level is None else 4 * level)
    result = _fit(method, series, wild, level, _as_interval(interval), code)
    _raise_on_fault(result.code, method)
    if not is_traced(result.code) and not result.converged:
        warnings.warn(
            "The curves did not converge, so the series may not be a diffusion. Look for jumps "
            "and outliers, or average more with PenalisedSplines(size=...).",
            ConvergenceWarning,
            stacklevel=2,
        )
    return result


@compiled
def _fit(
    method: PenalisedSplines | BlockMeans,
    series: Series,
    wild: Array,
    noise_sd: Array | None,
    interval: Array | None,
    code: Array,
) -> NonparametricFit:
    data = observed(series._replace(y=jnp.where(wild, np.nan, series.y)))
    estimate = method.estimate(data, None if noise_sd is None else noise_sd**2, interval)
    faults = {}
    if noise_sd is not None:
        faults[Status.BAD_PARAMETER] = ~(noise_sd >= 0)
        faults[Status.TOO_NOISY] = noise_sd > 1.5 * data.value(spread_evenly(data.total)).std()
    if interval is not None:
        faults[Status.OUTSIDE_DOMAIN] = estimate.interval[0] >= estimate.interval[1]
    faults |= {
        Status.TOO_SHORT: estimate.steps < _FEWEST_STEPS,
        Status.MAX_STEPS: ~estimate.converged,
    }
    return NonparametricFit(estimate, jnp.where(code > 0, code, first_fault(faults)), wild.sum())


def _known_level(noise: Noise | None) -> Array | None:
    if noise is None:
        return jnp.zeros(())
    return None if noise.unknown and getattr(noise, "sd", None) is None else noise.level


def _as_interval(interval: Any) -> Array | None:
    if interval is None:
        return None
    ends = jnp.asarray(interval, dtype=float)
    if ends.shape != (2,) or not (is_traced(ends) or -np.inf < ends[0] < ends[1] < np.inf):
        raise ValueError(f"interval = {interval}. Give two finite states, the lower first.")
    return ends


def _raise_on_fault(code: Any, method: PenalisedSplines | BlockMeans) -> None:
    if is_traced(code):
        return
    if code == Status.TOO_SHORT:
        blocks = isinstance(method, BlockMeans) or method.size is not None
        raise ValueError(
            f"The series is too short: curves need at least {_FEWEST_STEPS} steps inside the "
            "interval. Give more observations, or pool several series in a list"
            + (", or make the blocks shorter with size=...." if blocks else ".")
        )
    if code == Status.OUTSIDE_DOMAIN:
        raise ValueError("The series never comes near `interval`. Leave it out to have it chosen.")
    raise_on_fault(code)
