"""Input that no method could fit, as a status."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..estimating import Problem
from ..numerics.tracing import is_traced
from ..parameters import ParameterSpace
from ..series import Series
from ..status import Status


def first_fault(faults: dict[Status, Any]) -> Int[Array, ""]:
    """The first status whose condition holds, or else `CONVERGED`."""
    xp: Any = jnp if is_traced(list(faults.values())) else np
    code = xp.asarray(int(Status.CONVERGED))
    for status, holds in reversed(faults.items()):
        code = xp.where(holds, int(status), code)
    return code


def series_faults(space: ParameterSpace, series: Series) -> dict[Status, Any]:
    """Faults plain from the data alone. Host data is checked on the host, before compiling."""
    xp: Any = jnp if is_traced(series) else np
    observed = ~xp.isnan(series.y)
    # A network's weights may well outnumber the observations.
    needed = sum(slot.shape == () for slot in space.free) + 3
    steps = series.dt if series.steps is None else series.steps
    extremes = [
        extreme(series.y, where=observed, initial=far)
        for extreme, far in ((xp.min, np.inf), (xp.max, -np.inf))
    ]
    return {
        Status.BAD_TIMES: ~(xp.all((steps >= 0) & (steps < np.inf)) & (series.dt > 0)),
        Status.NOT_FINITE: xp.isinf(series.y).any(),
        Status.TOO_SHORT: observed.sum() - observed.any(axis=1).sum() < needed,
        Status.CONSTANT: extremes[0] == extremes[1],
    }


def model_faults(problem: Problem, outlier_share: float) -> dict[Status, Any]:
    """Faults in the given values, and data that they cannot explain."""
    space, series, sketch = problem.space, problem.series, problem.sketch
    faults = {Status.BAD_PARAMETER: ~space.is_valid}
    model, noise = space.unpack(problem.start)
    known = noise is not None and not space.is_noise.any() and series.y_sd is None
    if not model.support.is_line:
        low, high = model.support.ends
        if noise is None:
            outside = (series.y <= low) | (series.y >= high)
        else:
            level = sketch.noise_sd if series.y_sd is None else series.y_sd
            if space.is_noise.any():
                level = jnp.sqrt(level**2 + sketch.step_variance(series.dt))
            outside = model.support.clearance(series.y) < -_noise_reach(noise, series.count) * level
        astray = outside.sum() > outlier_share * series.count
        centred = model.support.clearance(sketch.centre) > -0.5 * sketch.noise_sd
        faults[Status.OUTSIDE_DOMAIN] = astray | ~centred
    if known:
        scatter = jnp.nanstd(series.y) * (1.5 + 10 / jnp.sqrt(series.count))
        faults[Status.TOO_NOISY] = sketch.noise_sd > scatter
    return faults


def _noise_reach(noise: Any, count: Array) -> Array:
    """How many standard deviations of the noise no observation should exceed."""
    reaches = np.geomspace(5.0, 500.0, 24)
    tails = noise.cdf(-reaches * noise.level) + 1 - noise.cdf(reaches * noise.level)
    return jnp.where(count * tails < 1e-5, reaches, reaches[-1]).min()
