"""Ranking several fits of one series."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..estimation.plan import refit
from .describing import title_of
from .result import Fit


def compare(
    *fits: Fit | Sequence[Fit] | Mapping[str, Fit], by: Literal["aic", "bic"] = "aic", **named: Fit
) -> pd.DataFrame:
    """Rank likelihood fits of one series, best first.

    The fits may differ in their model, their noise and their reading of time. Unless all give the
    first state its stationary law, all are judged given the first observation, for which some are
    fitted again. So every likelihood covers the same observations, and the ranking is the same in
    any units.

    Args:
        *fits: Fits, a list of them, or a dict of them by name.
        by: The criterion to rank by.
        **named: More fits, by name.

    Returns:
        A row for each fit: its number of parameters, `loglik`, `aic` and `bic`; `delta`, by how
        much its criterion exceeds the best; and `weight`, exp(-delta / 2) as a share of the total.
    """
    if by not in ("aic", "bic"):
        raise ValueError(f"by = {by!r}. Give 'aic' or 'bic'.")
    entries = _entries(fits, named)
    _check_comparable(entries)
    first = next(iter(entries.values()))
    count = int(first.count)
    if not all(_starts_stationary(fit) for fit in entries.values()):
        entries = {name: _given_first(fit) for name, fit in entries.items()}
        _check_comparable(entries)
        count -= int((first.data.mask & ~first.data.later).sum())
    rows = {name: (len(fit.names), np.asarray(fit.loglik).item()) for name, fit in entries.items()}
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["parameters", "loglik"])
    table["aic"] = 2 * table.parameters - 2 * table.loglik
    table["bic"] = np.log(count) * table.parameters - 2 * table.loglik
    table["delta"] = table[by] - table[by].min()
    table["weight"] = np.exp(-table.delta / 2) / np.exp(-table.delta / 2).sum()
    return table.sort_values("delta", kind="stable")


def _entries(arguments: tuple[Any, ...], named: Mapping[str, Fit]) -> dict[str, Fit]:
    pairs: list[tuple[Any, Any]] = []
    for argument in (*arguments, named):
        if isinstance(argument, Mapping):
            pairs += argument.items()
        else:
            items = argument if isinstance(argument, list | tuple) else [argument]
            pairs += [(None, item) for item in items]
    entries: dict[str, Fit] = {}
    for name, fit in pairs:
        if not isinstance(fit, Fit) or np.ndim(fit.code):
            raise TypeError(
                f"Cannot rank {'a batch' if isinstance(fit, Fit) else type(fit).__name__}. Pass "
                "results of `fit`, or single members of a batch, as in fits[0]."
            )
        name = title_of(fit) if name is None else name
        entries[f"{name} ({len(entries) + 1})" if name in entries else name] = fit
    if len(entries) < 2:
        raise ValueError("Give at least two fits to compare.")
    return entries


def _check_comparable(entries: Mapping[str, Fit]) -> None:
    first_name, first = next(iter(entries.items()))
    for name, fit in entries.items():
        if fit.loglik is None:
            raise ValueError(
                f"{name!r} is a contrast, whose value depends on its tuning and ranks nothing. "
                "Fit it with method=Likelihood()."
            )
        if not fit.converged:
            raise ValueError(f"{name!r} did not converge: mend it or leave it out. {fit.advice}")
        mine, theirs = _observations(fit), _observations(first)
        same = len(mine) == len(theirs) and all(map(np.array_equal, mine, theirs))
        if not same or fit.count != first.count:
            raise ValueError(
                f"{name!r} and {first_name!r} were fitted to different data, so their likelihoods "
                "are not comparable. Fit the same observations, in the same units and "
                "untransformed; for a series and its logarithm, write one model on the other's "
                "scale."
            )


def _observations(fit: Fit) -> list[np.ndarray]:
    y, mask = np.asarray(fit.data.y), fit.data.mask
    return [y[rows][mask[rows]] for rows in fit.data.paths]


def _starts_stationary(fit: Any) -> bool:
    return bool(fit.method.found.stationary)


def _given_first(fit: Any) -> Fit:
    if not _starts_stationary(fit):
        return fit
    return Fit.around(refit(fit, method=dataclasses.replace(fit.method, initial="flat")), fit.data)
