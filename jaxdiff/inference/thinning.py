"""Whether the estimates stay put when the series is thinned, as a diffusion's must."""

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import stats

from ..likelihood.criterion import NegativeLoglik
from ..numerics.compiling import compiled
from ..numerics.driver import Vector
from ..series import Series
from . import filtering
from .refitting import refit
from .whiteness import ALARM, Check

if TYPE_CHECKING:
    from .result import Fit

_FEWEST = 100  # observations left after thinning
_STRIDES = (2, 4, 8, 16, 32, 64)


def thinning_check(fit: "Fit") -> Check | None:
    """`None` where the series is too short or too coarse to thin, or its thinning says nothing."""
    # A contrast puts gapped times on their grid, which thinning the rows as given would leave.
    series = (fit.asked or fit.method).adapted(fit.space, fit.data)[1]
    stride = _stride(series)
    if stride is None or not fit.converged or any("[" in name for name in fit.names):
        return None
    thin = refit(fit, thinned(series, stride))
    if not thin.converged:
        return None
    before, after = np.asarray(fit.estimate), np.asarray(thin.estimate)
    # The two estimates share data, so their difference varies no more than the looser of them.
    errors = np.sqrt(np.fmax(np.diag(thin.cov), np.diag(fit.cov)))
    scores = np.nan_to_num(np.abs(after - before) / errors)
    p_value = min(2 * len(scores) * stats.norm.sf(scores.max()), 1.0)
    moved = (2 * len(scores) * stats.norm.sf(scores) < ALARM) & (
        np.abs(after - before) > 0.05 * np.abs(before)
    )
    if moved.any():
        # Thinning blurs noise with volatility along a curved ridge, where errors mislead. So the
        # thinned series must also reject the full estimates by its likelihood.
        fall = np.nan_to_num(_fall(filtering.likelihood_at(thin), fit.estimate), nan=np.inf)
        p_value = max(p_value, stats.chi2.sf(2 * fall, len(scores)))
    moves = ", ".join(
        f"{fit.names[i]} from {before[i]:.4g} to {after[i]:.4g}" for i in np.flatnonzero(moved)
    )
    remedy = (
        "Measurement noise does this: fit with noise=Gaussian()."
        if fit.noise is None
        else "The noise may be correlated, or the state may have several time scales."
    )
    return Check.of(
        "thinning",
        p_value,
        moved.any(),
        f"The estimates move when the series is thinned to one observation in {stride}: {moves}. "
        f"The model does not hold at every time scale. {remedy} For the slower motion, thin the "
        f"series (y[::{stride}] with {stride} * dt, and further) until the estimates settle.",
    )


@compiled
def _fall(criterion: NegativeLoglik, values: Vector) -> Float[Array, ""]:
    """How far the log-likelihood at `values` lies below that at the criterion's own estimate."""
    z = jnp.nan_to_num(criterion.space.coordinates(values), neginf=-8.0)  # a noise level of zero
    losses = jax.lax.map(criterion.loss, jnp.stack([z, 0 * z]))
    return criterion.count * (losses[0] - losses[1])


def thinned(series: Series, stride: int) -> Series:
    """Every `stride`-th row, padded as before."""
    width = series.y.shape[1]

    def padded(rows: np.ndarray, fill: float) -> np.ndarray:
        return np.pad(rows, ((0, 0), (0, width - rows.shape[1])), constant_values=fill)

    dt, lengths = np.asarray(stride * series.dt), -(-np.asarray(series.lengths) // stride)
    changes = {"y": padded(np.asarray(series.y)[:, ::stride], np.nan), "dt": dt, "lengths": lengths}
    if series.steps is not None:
        elapsed = np.cumsum(series.steps, axis=1)[:, ::stride]
        changes["steps"] = padded(np.diff(elapsed, prepend=elapsed[:, :1] - dt), float(dt))
    if series.y_sd is not None:
        changes["y_sd"] = padded(np.asarray(series.y_sd)[:, ::stride], 1.0)
    return dataclasses.replace(series, **changes)


def _stride(series: Series) -> int | None:
    """The longest stride that leaves enough observations, and some memory between them."""
    y = np.asarray(series.y)
    y = (y - np.nanmean(y)) / np.nanstd(y)

    def correlation(lag: int) -> float:
        products = y[:, lag:] * y[:, :-lag]
        return np.nansum(products) / max(np.isfinite(products).sum(), 1)

    best = None
    for stride in _STRIDES:
        kept = ~np.isnan(y[:, ::stride])
        enough = kept.sum() - kept.any(1).sum() >= _FEWEST
        if not enough or correlation(stride) < 0.4 * correlation(1):
            break
        best = stride
    return best
