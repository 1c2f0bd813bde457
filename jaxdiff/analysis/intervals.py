"""Confidence intervals for the parameters."""

from typing import Any

from scipy.special import ndtri

from ..estimation.parameters import NOISE_SD
from ..estimation.solution import Solution
from ..numerics.tracing import array_module


def critical_value(level: float) -> float:
    """The half-width of a normal interval, in standard errors."""
    if not 0 < level < 1:
        raise ValueError(f"level = {level}: give a probability, such as 0.95.")
    return float(ndtri((1 + level) / 2))


def normal_intervals(fit: Solution, level: float) -> dict[str, tuple[Any, Any]]:
    """Cut to each parameter's range. That of the noise level is normal for its square."""
    xp, errors, intervals = array_module(fit.estimate, fit.cov), fit.std_err, {}
    for (name, value), span in zip(fit.params.items(), fit.space.ranges, strict=True):
        half = critical_value(level) * errors[name]
        low, high = value - half, value + half
        if name == NOISE_SD:
            half = xp.where(value == 0, critical_value(level) * fit.edge_se, 2 * value * half)
            low, high = xp.sqrt(xp.maximum(value**2 - half, 0)), xp.sqrt(value**2 + half)
        intervals[name] = (xp.maximum(low, span.low), xp.minimum(high, span.high))
    return intervals
