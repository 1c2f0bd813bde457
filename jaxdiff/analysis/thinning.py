"""Whether the estimates stay put when the series is thinned, as a diffusion's must."""

import dataclasses

import numpy as np
from jaxtyping import Array, Float
from scipy.special import chdtrc, ndtr

from ..estimation.plan import Plan, refit
from ..estimation.solution import Solution
from ..numerics.optimise import ONE
from ..series import Series
from .states import likelihood_at
from .whiteness import ALARM, Check

_FEWEST = 100  # observations left after thinning
_SUSPECT = 0.05  # a score test's p-value, below which the thinned series is worth a fit of its own
_STRIDES = (2, 4, 8, 16, 32, 64)


def thinning_check(fit: Solution) -> Check | None:
    """`None` where the series is too short or too coarse to thin, or its thinning says nothing."""
    # A contrast puts gapped times on their grid, which thinning the rows as given would leave.
    series = Plan.behind(fit)[1]
    stride = _stride(series)
    if stride is None or not fit.converged or any("[" in name for name in fit.names):
        return None
    series = thinned(series, stride)
    if fit.loglik is not None and (p_value := _score_test(fit, series)) > _SUSPECT:
        return Check.of("thinning", p_value, False, "")
    thin = refit(fit, series)
    if not thin.converged:
        return None
    before, after = np.asarray(fit.estimate), np.asarray(thin.estimate)
    # The two estimates share data, so their difference varies no more than the looser of them.
    errors = np.sqrt(np.fmax(np.diag(thin.cov), np.diag(fit.cov)))
    scores = np.nan_to_num(np.abs(after - before) / errors)
    p_value = min(2 * len(scores) * ndtr(-scores.max()), 1.0)
    moved = (2 * len(scores) * ndtr(-scores) < ALARM) & (
        np.abs(after - before) > 0.05 * np.abs(before)
    )
    if moved.any():
        # Thinning blurs noise with volatility along a curved ridge, where errors mislead. So the
        # thinned series must also reject the full estimates by its likelihood.
        fall = np.nan_to_num(_fall(thin, fit.estimate), nan=np.inf)
        p_value = max(p_value, chdtrc(len(scores), max(2 * fall, 0.0)))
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


def _score_test(fit: Solution, series: Series) -> float:
    """The p-value of a fit's estimates as the parameters of another series."""
    criterion = likelihood_at(dataclasses.replace(fit, series=series))
    z = criterion.problem.start
    _, (score,), (outer,) = criterion.local(z, ONE)
    scale = np.sqrt(np.diag(outer))
    if not (np.isfinite(outer).all() and scale.all()):
        return 0.0
    return chdtrc(
        len(score), score / scale @ np.linalg.pinv(outer / np.outer(scale, scale)) @ (score / scale)
    )


def _fall(fit: Solution, values: Float[Array, " p"]) -> float:
    """How far a fit's log-likelihood at `values` lies below that at its own estimate."""
    own, other = (
        likelihood_at(dataclasses.replace(fit, estimate=v)) for v in (fit.estimate, values)
    )
    there = other.resolved({other.filter: ONE}, other.problem.start)[1]
    return float((there - own.value(own.problem.start, ONE))[0])


def thinned(series: Series, stride: int) -> Series:
    """Every `stride`-th row of each path, padded as before."""
    within = np.arange(len(series.y)) - series.latest(series.first)
    kept = series.only(series.held & (within % stride == 0))
    return kept if series.steps is not None else kept._replace(dt=stride * series.dt, steps=None)


def _stride(series: Series) -> int | None:
    """The longest stride that leaves enough observations, and some memory between them."""
    y, path = (series.y - np.nanmean(series.y)) / np.nanstd(series.y), series.path

    def correlation(lag: int) -> float:
        products = (y[lag:] * y[:-lag])[path[lag:] == path[:-lag]]
        return np.nansum(products) / max(np.isfinite(products).sum(), 1)

    best = None
    for stride in _STRIDES:
        kept = thinned(series, stride)
        enough = (kept.mask & kept.later).sum() >= _FEWEST
        if not enough or correlation(stride) < 0.4 * correlation(1):
            break
        best = stride
    return best
