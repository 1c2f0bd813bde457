"""Input that no method could fit, as a status."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..formulas import Formulas
from ..models.domain import clearance
from ..numerics.compiling import for_each
from ..numerics.tracing import array_module, is_traced, on_host
from ..series import Series
from ..series.wild import listed, missing_code
from ..status import Status
from .parameters import ParameterSpace
from .pilot import Pilot


def first_fault(faults: dict[Status, Any]) -> Int[Array, ""]:
    """The first status whose condition holds, or else `CONVERGED`."""
    xp = array_module(list(faults.values()))
    code = xp.asarray(int(Status.CONVERGED))
    for status, holds in reversed(faults.items()):
        code = xp.where(holds, int(status), code)
    return code


def raise_on_fault(code: Any) -> None:
    """Outside tracing, input that cannot be fitted is an error."""
    if not is_traced(code) and Status(int(code)).is_error:
        raise ValueError(Status(int(code)).advice)


def screen(space: ParameterSpace, series: Series, ignored: tuple[Status, ...] = ()) -> Any:
    """The status of a single series, which outside tracing is raised if it is a fault."""
    faults = series_faults(space, series)
    code = first_fault({status: faults[status] for status in faults if status not in ignored})
    if not is_traced(code) and code == Status.MISSING_CODE:
        rows = np.flatnonzero(series.y == (value := missing_code(series)))
        raise ValueError(
            f"{Status.MISSING_CODE.advice} It is {value:g}, in {listed(series, rows)}."
        )
    raise_on_fault(code)
    return code


@np.errstate(invalid="ignore")
def series_faults(space: ParameterSpace, series: Series) -> dict[Status, Any]:
    """Faults plain from the data alone."""
    xp, gaps = array_module(series), series.dt[..., None] if series.steps is None else series.steps
    # A network's weights may well outnumber the observations.
    needed = sum(slot.shape == () for slot in space.free) + 3
    low = xp.min(series.y, axis=-1, where=series.mask, initial=np.inf)
    high = xp.max(series.y, axis=-1, where=series.mask, initial=-np.inf)
    return {
        Status.BAD_TIMES: ~(((gaps >= 0) & (gaps < np.inf)).all(-1) & (series.dt > 0)),
        Status.NOT_FINITE: xp.isinf(series.y).any(-1),
        Status.TOO_SHORT: (series.mask & ~series.from_first_observations().first).sum(-1) < needed,
        Status.CONSTANT: low == high,
        Status.MISSING_CODE: ~xp.isnan(missing_code(series)),
    }


def model_faults(
    space: ParameterSpace,
    noise: Formulas | None,
    ends: Array,
    series: Series,
    pilot: Pilot,
    outlier_share: float,
) -> dict[Status, Any]:
    """For a batch: faults in the given values, and data that they cannot explain."""
    xp, faults = array_module(series, pilot, ends), {Status.BAD_PARAMETER: ~space.is_valid}
    if not space.template[0].support.is_line:
        inside, level = clearance(ends.T[..., None], series.y), pilot.noise_sd[:, None]
        if noise is None:
            outside = inside <= 0
        else:
            level = series.inputs.get("y_sd", level)
            if space.is_noise.any():
                level = xp.sqrt(level**2 + pilot.step_variance(series.dt)[:, None])
            outside = inside < -on_host(_noise_reach(noise, series.count))[:, None] * level
        centred = clearance(ends.T, pilot.centre) > -0.5 * pilot.noise_sd
        faults[Status.OUTSIDE_DOMAIN] = (outside.sum(1) > outlier_share * series.count) | ~centred
    if noise is not None and not space.is_noise.any() and "y_sd" not in series.inputs:
        most = pilot.scatter * (1.5 + 10 / xp.sqrt(series.count))
        faults[Status.TOO_NOISY] = pilot.noise_sd > most
    return faults


@for_each
def _noise_reach(formulas: Formulas, count: Array) -> Array:
    """How many standard deviations of the noise no observation should exceed."""
    noise, reaches = formulas.built, np.geomspace(5.0, 500.0, 24)
    tails = noise.cdf(-reaches * noise.level) + 1 - noise.cdf(reaches * noise.level)
    return jnp.where(count * tails < 1e-5, reaches, reaches[-1]).min()
