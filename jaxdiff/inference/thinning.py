"""Whether the estimates stay put when the series is thinned, as a diffusion's must."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

from ..series import Series
from ..status import Status
from .refitting import refit
from .whiteness import Check

if TYPE_CHECKING:
    from .result import Fit

_FEWEST = 100  # observations left after thinning
_STRIDES = (2, 4, 8, 16, 32, 64)


def thinning_check(fit: "Fit") -> Check | None:
    """`None` where the series is too short or too coarse to thin, or its thinning says nothing."""
    stride = _stride(fit.data)
    if stride is None or not fit.converged or any("[" in name for name in fit.names):
        return None
    thin = refit(fit, thinned(fit.data, stride))
    # Errors near zero noise understate how far the other estimates can move.
    if not (thin.code == Status.CONVERGED or thin.code == fit.code == Status.NOISE_AT_ZERO):
        return None
    before, after = np.asarray(fit.estimate), np.asarray(thin.estimate)
    errors, full_errors = np.sqrt(np.diag(thin.cov)), np.sqrt(np.diag(fit.cov))
    # The two estimates share data, so their difference varies no more than the looser of them.
    # A positive estimate's error is in proportion to it, so those are compared as logarithms.
    with np.errstate(divide="ignore", invalid="ignore"):
        plain = (after - before) / np.maximum(errors, full_errors)
        logs = np.log(after / before) / np.maximum(errors / after, full_errors / before)
    positive = np.array([span.low == 0 for span in fit.space.ranges])
    scores = np.nan_to_num(np.abs(np.where(positive, logs, plain)))
    large = np.abs(after - before) > 0.05 * np.abs(before)
    worst = int(np.argmax(scores * large))
    moves = ", ".join(
        f"{name} from {before[i]:.4g} to {after[i]:.4g}"
        for i, name in enumerate(fit.names)
        if i == worst or (scores[i] > 3 and large[i])
    )
    remedy = (
        "Measurement noise does this: fit with noise=Gaussian()."
        if fit.noise is None
        else "The noise may be correlated, or the state may have several time scales."
    )
    return Check.of(
        "thinning",
        min(2 * len(scores) * stats.norm.sf(scores[worst] if large.any() else scores.max()), 1.0),
        large.any(),
        f"The estimates move when the series is thinned to one observation in {stride}: {moves}. "
        f"The model does not hold at every time scale. {remedy} For the slower motion, thin the "
        f"series (y[::{stride}] with {stride} * dt, and further) until the estimates settle.",
    )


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
