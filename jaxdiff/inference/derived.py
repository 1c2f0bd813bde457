"""Functions of the fitted parameters, with intervals by the delta method."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float
from scipy.special import ndtri

from ..models import Diffusion
from ..noise import Noise
from ..numerics.compiling import compiled
from ..parameters import ParameterSpace
from . import timescales

if TYPE_CHECKING:
    from .result import Fit


class Estimate(NamedTuple):
    """A number, or an array of them, with its standard error and confidence interval."""

    estimate: Any
    std_err: Any
    low: Any
    high: Any

    def to_frame(self, index: Any = None) -> pd.DataFrame:
        """A row for each number."""
        return pd.DataFrame({k: np.ravel(v) for k, v in self._asdict().items()}, index=index)

    def __repr__(self) -> str:
        if np.ndim(self.estimate):
            return repr(self.to_frame())
        if np.isnan(self.std_err):
            return f"{self.estimate:.5g} (no interval)"
        return f"{self.estimate:.5g} ± {self.std_err:.3g} (from {self.low:.5g} to {self.high:.5g})"


def critical_value(level: float) -> float:
    """The half-width of a normal interval, in standard errors."""
    if not 0 < level < 1:
        raise ValueError(f"level = {level}: give a probability, such as 0.95.")
    return float(ndtri((1 + level) / 2))


def derive(
    fit: "Fit", function: Callable[..., ArrayLike], *args: Any, level: float, positive: bool = False
) -> Estimate:
    """`function(model, noise, *args)` at the estimate."""
    value, slopes = map(np.asarray, _linearised(function, fit.space, fit.estimate, args))
    # A noise level at zero has no variance, which matters only to what depends on it.
    known = ~np.isnan(np.diag(fit.cov))
    used = slopes[..., known]
    variance = ((used @ np.asarray(fit.cov)[np.ix_(known, known)]) * used).sum(-1)
    usable = (slopes[..., ~known] == 0).all(-1) & np.isfinite(value)
    error = np.where(usable, np.sqrt(np.abs(variance)), np.nan)
    half = critical_value(level) * error
    if positive:
        with np.errstate(over="ignore"):
            factor = np.exp(half / np.where(value > 0, value, np.inf))
        parts = value, error, value / factor, value * factor
    else:
        parts = value, error, value - half, value + half
    return Estimate(*(part if np.ndim(part) else float(part) for part in parts))


@compiled
def _linearised(
    function: Callable[..., ArrayLike], space: ParameterSpace, values: Array, args: tuple[Any, ...]
) -> tuple[Array, Array]:
    def twice(values: Array) -> tuple[Array, Array]:
        result = jnp.asarray(function(*space.build(values), *args), dtype=float)
        return result, result

    slopes, result = jax.jacfwd(twice, has_aux=True)(values)
    return result, slopes


def stationary_table(fit: "Fit", probabilities: Any, level: float) -> pd.DataFrame:
    p = np.ravel(np.asarray(probabilities, dtype=float))
    if not ((p > 0) & (p < 1)).all():
        raise ValueError(f"quantiles = {probabilities}: give probabilities between 0 and 1.")
    found = derive(fit, _moments_and_quantiles, p, level=level)
    _require_stationary(fit, found.estimate)
    table = found.to_frame(["mean", "sd", *(f"{100 * share:g}%" for share in p)])
    sd, half = found.estimate[1], found.high[1] - found.estimate[1]
    table.loc["sd", ["low", "high"]] = sd * np.exp(np.array([-half, half]) / sd)
    return table


def stationary_density(fit: "Fit", x: ArrayLike, level: float) -> Estimate:
    return derive(fit, _density, np.asarray(x, dtype=float), level=level, positive=True)


def relaxation_time(fit: "Fit", level: float) -> Estimate:
    found = derive(fit, _relaxation, level=level, positive=True)
    _require_stationary(fit, found.estimate)
    return found


def first_passage_time(fit: "Fit", target: ArrayLike, start: ArrayLike, level: float) -> Estimate:
    ends = np.array(np.broadcast_arrays(target, start), dtype=float)
    if not fit.model.support.contains(ends).all():
        raise ValueError(
            f"The level {target} and the start {start} must both lie strictly inside the model's "
            f"domain, {tuple(map(float, fit.model.domain))}."
        )
    return derive(fit, _passage, *ends, level=level, positive=True)


def _require_stationary(fit: "Fit", values: Any) -> None:
    if np.isnan(values).all():
        raise ValueError(
            f"The fitted {type(fit.model).__name__} has no stationary law: its paths wander off. "
            "Fit a model that reverts to a mean, such as OrnsteinUhlenbeck, or use `forecast`."
        )


def _moments_and_quantiles(model: Diffusion, _: Noise | None, p: Array) -> Float[Array, " rows"]:
    law = model.stationary()
    # Where the outermost nodes still carry a moment, the tail is too heavy for it to exist.
    shares = law.weights * jnp.abs(law.nodes - law.quantile(0.5)) ** np.array([[1], [2]])
    heavy = jnp.maximum(shares[:, 0], shares[:, -1]) > 1e-4 * shares.sum(1)
    moments = jnp.where(heavy, jnp.inf, jnp.stack([law.mean, law.sd]))
    return jnp.append(moments, law.quantile(p))


def _density(model: Diffusion, _: Noise | None, x: Array) -> Array:
    return model.stationary().density(x)


def _relaxation(model: Diffusion, _: Noise | None) -> Array:
    return timescales.relaxation_time(model)


def _passage(model: Diffusion, _: Noise | None, target: Array, start: Array) -> Array:
    times = jax.lax.map(
        lambda ends: timescales.passage_time(model, *ends), (target.ravel(), start.ravel())
    )
    return times.reshape(target.shape)
