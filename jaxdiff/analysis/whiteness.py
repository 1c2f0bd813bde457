"""Tests of whether one-step residuals are independent standard normals."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from ..series import Series

Column = Float[np.ndarray, " n"]

ALARM = 0.0015  # for each check, so that all together doubt about one true model in a hundred
_SLIGHT = 0.02  # a correlation that a long series detects, but that changes no conclusion


class Check(NamedTuple):
    """One test of a fit. `finding` says what is wrong and what to do, or is empty."""

    name: str
    p_value: float
    finding: str

    @classmethod
    def of(cls, name: str, p_value: float, matters: bool, finding: str) -> Self:
        return cls(name, float(p_value), finding if matters and p_value < ALARM else "")


class Residuals(NamedTuple):
    """The residuals of every path end to end, with what was known before each."""

    values: Column
    path: np.ndarray
    row: np.ndarray
    previous: Column
    gap: Column

    @classmethod
    def of(cls, series: Series, residuals: Column) -> Self:
        row = np.flatnonzero(series.mask)
        path, values = series.path[row], residuals[row][1:]
        keep = (np.diff(path) == 0) & ~np.isnan(values)
        within = row - series.latest(series.first)[row]
        known = path[1:], within[1:], series.y[row][:-1], np.diff(series.clock[row])
        # An observation that the model thinks impossible has an infinite residual.
        return cls(np.clip(values[keep], -40, 40), *(np.asarray(a[keep]) for a in known))

    @property
    def sizes(self) -> Column:
        """The ranks of the residuals' sizes, standardised, so that no outlier decides a test."""
        return _scores(np.abs(self.values))

    def autocorrelation(self, column: Column) -> tuple[Column, Column]:
        """Correlations within paths, and z-scores that allow for a changing variance."""
        centred, found = column - column.mean(), []
        for lag in range(1, int(np.clip(len(column) // 5, 1, 20)) + 1):
            products = (centred[lag:] * centred[:-lag])[self.path[lag:] == self.path[:-lag]]
            spread = np.sqrt(products @ products) or np.inf
            found.append((products.sum() / (centred @ centred), products.sum() / spread))
        correlations, scores = np.transpose(found)
        return correlations, scores


def residual_checks(residuals: Residuals, noisy: bool) -> Iterator[Check]:
    if np.ptp(residuals.gap) > 1e-6 * residuals.gap.mean():
        yield _size_by_gap(residuals)
    yield _white(residuals, noisy)
    yield _mean_by_level(residuals)
    yield _size_by_level(residuals)
    yield _size_in_time(residuals)
    yield _overall_size(residuals)
    yield _tails(residuals)


def _scores(column: Column) -> Column:
    ranks = pd.Series(column).rank().to_numpy()
    return (ranks - ranks.mean()) / (ranks.std() or 1.0)


def _white(residuals: Residuals, noisy: bool) -> Check:
    correlations, scores = residuals.autocorrelation(residuals.values)
    worst = np.argmax(np.abs(correlations))
    remedy = (
        "The noise may be correlated (by an instrument's filter, say), or the state may have a "
        "second time scale. Thin the series, as in y[::10] with 10 * dt, until the residuals are "
        "white, or choose a model with another drift."
        if noisy or correlations[0] > 0
        else "Measurement noise does this, and inflates the rate and the volatility: fit with "
        "noise=Gaussian()."
    )
    # Ignored noise shows at the first lag alone, which a sum over all of them would dilute.
    first = scores[0] ** 2 / max(1 - scores[0] ** 2 / len(residuals.values), 1e-9)
    return Check.of(
        "white",
        min(2 * special.chdtrc(len(scores), scores @ scores), 2 * special.chdtrc(1, first), 1.0),
        abs(correlations[worst]) > _SLIGHT,
        f"The residuals are not white: their autocorrelation is {correlations[worst]:.2f} at lag "
        f"{worst + 1}. {remedy}",
    )


def _mean_by_level(residuals: Residuals) -> Check:
    level = _scores(residuals.previous)
    # A straight line is left out: for a wandering path, its test has no chi-square law.
    bends = np.linalg.qr(np.vander(level, 4, increasing=True))[0][:, 2:]
    terms = bends * residuals.values[:, None]
    statistic = terms.sum(0) @ np.linalg.pinv(terms.T @ terms) @ terms.sum(0)
    return Check.of(
        "mean by level",
        special.chdtrc(2, statistic),
        statistic > len(level) * _SLIGHT**2,
        "The residuals lean up at some levels of the series and down at others, so the drift has "
        "the wrong shape. Choose a model with another drift; fit_nonparametric shows the shape.",
    )


def _size_trend(residuals: Residuals, cause: Column) -> tuple[float, bool, Column]:
    """A quadratic in the ranks of `cause`: its p-value, whether it matters, and sds by fifths."""
    ranks = _scores(cause)
    basis = np.vander(ranks, 3)
    coefficients, _, terms, _ = np.linalg.lstsq(basis, residuals.sizes)
    explained = np.sum((basis @ coefficients) ** 2)
    fifths = np.array_split(residuals.values[np.argsort(ranks, kind="stable")], 5)
    sds = np.sqrt([np.mean(fifth**2) for fifth in fifths])
    return special.chdtrc(max(terms - 1, 1), explained), explained > len(ranks) * _SLIGHT**2, sds


def _listed(sds: Column) -> str:
    return ", ".join(f"{sd:.2f}" for sd in sds)


def _size_by_gap(residuals: Residuals) -> Check:
    # Rounding first, so that gaps equal but for floating point share a rank.
    p_value, matters, sds = _size_trend(
        residuals, np.round(residuals.gap / residuals.gap.mean(), 6)
    )
    remedy = (
        "The series moves less over long gaps than the clock implies: count one step a row "
        "(tick time, or trading days) by passing dt in place of the times."
        if sds[-1] < sds[:-1].mean()
        else "The series moves more over long gaps than the model allows: check the times and the "
        "noise level, or pass the stretches between long gaps as a list."
    )
    return Check.of(
        "size by gap",
        p_value,
        matters,
        "The residuals' size depends on the gap between observations (from short gaps to long, "
        f"their sd is {_listed(sds)}), so clock time is the wrong time for this model. {remedy}",
    )


def _size_by_level(residuals: Residuals) -> Check:
    p_value, matters, sds = _size_trend(residuals, residuals.previous)
    return Check.of(
        "size by level",
        p_value,
        matters,
        "The residuals are not of constant size: from low levels of the series to high, their sd "
        f"is {_listed(sds)}. Choose a volatility that depends on the state in another way (CKLS, "
        "say), or fit a transform such as the logarithm; fit_nonparametric shows the shape.",
    )


def _size_in_time(residuals: Residuals) -> Check:
    correlations, scores = residuals.autocorrelation(residuals.sizes)
    return Check.of(
        "size in time",
        special.chdtrc(len(scores), scores @ scores),
        correlations.max() > _SLIGHT,
        "The residuals are not of constant size: calm and rough spells alternate (their sizes "
        f"have an autocorrelation of up to {correlations.max():.2f}). The fitted volatility is an "
        "average over them. Fit the spells separately, or model the volatility itself.",
    )


def _overall_size(residuals: Residuals) -> Check:
    count, variance = len(residuals.values), np.mean(residuals.values**2)
    below = special.chdtr(count, count * variance)
    return Check.of(
        "overall size",
        2 * min(below, 1 - below),
        abs(np.log(variance)) > 0.2,
        f"The residuals have a standard deviation of {np.sqrt(variance):.2f}, not 1. Check any "
        "value that was given: the noise level (a standard deviation, not a variance), `y_sd` "
        "and `fixed`. Or leave the level out, to have it estimated.",
    )


def _tails(residuals: Residuals) -> Check:
    sizes = np.abs(residuals.values) / np.sqrt(np.mean(residuals.values**2))
    count, far, chance = len(sizes), int((sizes > 3).sum()), 2 * special.ndtr(-3)
    many, extreme = special.bdtrc(far - 1, count, chance), count * 2 * special.ndtr(-sizes.max())
    return Check.of(
        "tails",
        min(2 * many, 2 * extreme, 1.0),
        far > 1.5 * count * chance or 2 * extreme < ALARM,
        f"The residuals have heavy tails: {far:,} lie beyond 3 standard deviations, where "
        f"{count * chance:,.1f} should, and the largest is {sizes.max():.1f}, in row "
        f"{residuals.row[sizes.argmax()]:,}. Mark faulty readings as NaN, or allow for outliers "
        "with noise=StudentT(df=4). A diffusion cannot describe lasting jumps.",
    )
