"""A fit in words and tables."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from ..analysis.intervals import normal_intervals
from ..analysis.whiteness import Check
from ..estimation.solution import Solution
from ..report.summary import Summary, number
from ..series import Labels
from ..status import Status

_ERRORS = {
    "sandwich": "sandwich, which holds if the model is only roughly right",
    "hessian": "inverse Hessian, which holds if the model is right",
}
_PASSED = {
    "size by gap": "residuals of one size after every gap",
    "white": "white residuals",
    "mean by level": "residuals centred at every level",
    "size by level": "residuals of one size at every level",
    "size in time": "no calm and rough spells",
    "overall size": "unit variance",
    "tails": "normal tails",
    "thinning": "the same estimates when thinned",
}


def title_of(fit: Solution) -> str:
    model, noise = fit.space.template
    blur = "without noise" if noise is None else f"with {type(noise).__name__} noise"
    return f"{type(model).__name__} {blur}"


def parameter_table(fit: Solution, labels: Labels, level: float) -> pd.DataFrame:
    """A row for each parameter; in a batch, for each member and parameter."""
    lows, highs = zip(*normal_intervals(fit, level).values(), strict=True)
    columns = {"estimate": fit.params.values(), "std_err": fit.std_err.values()}
    table = pd.DataFrame(
        {
            name: np.stack(list(values), axis=-1).ravel()
            for name, values in (columns | {"low": lows, "high": highs}).items()
        }
    )
    if np.ndim(fit.code) == 0:
        return table.set_axis(pd.Index(fit.names, name="parameter"))
    members = labels.keys(np.size(fit.code))
    table["status"] = np.repeat([status.name for status in fit.status.ravel()], len(fit.names))
    index = pd.MultiIndex.from_product([members, fit.names], names=["series", "parameter"])
    return table.set_axis(index)


def summarise(fit: Solution, labels: Labels, level: float, checks: list[Check] | None) -> Summary:
    """The report on one fit. `checks` is `None` if none were asked for."""
    facts = _assumptions(fit) | {
        "Data": _data(fit, labels),
        "Time": _time(fit, labels),
        "Method": _method(fit),
    }
    facts["Errors"] = f"{100 * level:g}% intervals; {_ERRORS[fit.cov_kind]}"
    if fit.loglik is not None:
        facts["Fit"] = f"log-likelihood {fit.loglik:.3f}, AIC {fit.aic:.2f}, BIC {fit.bic:.2f}"
    facts["Status"] = fit.status.name
    doubts = [] if fit.status is Status.CONVERGED else [fit.advice]
    doubts += [*labels.notes, *_loose(fit), *(c.finding for c in checks or () if c.finding)]
    notes = {"Doubts": doubts}
    if passed := [_PASSED[check.name] for check in checks or () if not check.finding]:
        notes["Checks passed"] = ["; ".join(passed).capitalize() + "."]
    elif checks == [] and fit.converged:
        notes["Checks"] = ["None was made: the series is too short to test the model."]
    return Summary(title_of(fit), facts, parameter_table(fit, labels, level), notes)


def summarise_batch(fits: Solution, labels: Labels) -> Summary:
    """How the estimates spread over the members that converged, and why the others did not."""
    usable = np.ravel(fits.converged)
    estimates, errors = (
        pd.DataFrame({name: np.ravel(values)[usable] for name, values in by_name.items()})
        for by_name in (fits.params, fits.std_err)
    )
    table = pd.DataFrame({"mean": estimates.mean(), "sd": estimates.std()})
    table["mean std_err"] = errors.mean()
    table[["min", "median", "max"]] = estimates.quantile([0, 0.5, 1]).to_numpy().T
    counts = dict(zip(*np.unique(fits.code, return_counts=True), strict=True))
    facts = {
        "Model": fits.space.template[0].equation,
        "Time": _unit(labels),
        "Method": type(fits.method).__name__,
        "Status": ", ".join(f"{count:,} {Status(code)}" for code, count in counts.items()),
        "Table": "over those that converged; to_frame() has every fit, and fits[i] is one",
    }
    doubts = [f"{Status(code)}: {Status(code).advice}" for code in counts if code]
    title = f"{usable.size:,} fits of {title_of(fits)}"
    return Summary(title, facts, table, {"Doubts": [*doubts, *labels.notes]})


def _assumptions(fit: Solution) -> dict[str, str]:
    leaves = jax.tree.leaves(fit.space.template)
    given = {s.name: leaves[s.leaf] for s in fit.space.slots if not s.free and s.shape == ()}

    def listed(of_noise: bool) -> str:
        chosen = [name for name in given if name.startswith("noise.") == of_noise]
        return ", ".join(f"{n.removeprefix('noise.')} = {number(float(given[n]))}" for n in chosen)

    facts = {"Model": fit.model.equation}
    if fixed := listed(of_noise=False):
        facts["Fixed"] = fixed
    if fit.noise is None:
        return facts | {"Noise": "none: the observations are the state"}
    if fit.series is not None and "y_sd" in fit.series.inputs:
        sds = np.asarray(fit.series.inputs["y_sd"])[~np.isnan(fit.series.y)]
        level = f"sd given for each row, from {sds.min():.3g} to {sds.max():.3g}"
    elif fit.space.is_noise.any():
        level = f"sd {_level(fit):.5g} (estimated)"
    else:
        level = f"sd {_level(fit):.5g} (given)"
    given.pop("noise.sd", None)
    parts = [f"Y = X + {type(fit.noise).__name__} error", level, listed(of_noise=True)]
    return facts | {"Noise": ", ".join(filter(None, parts))}


def _level(fit: Any) -> float:
    return float(fit.noise.level)


def _data(fit: Solution, labels: Labels) -> str:
    if fit.series is None:
        return f"{int(fit.count):,} observations"
    paths, rows = int(np.sum(fit.series.first)), int(fit.series.length)
    observed = int((~np.isnan(fit.series.y)).sum())
    text = f"{observed:,} observations"
    if paths > 1:
        text += f" in {paths:,} series"
    elif isinstance(name := labels.name(), str):
        text += f" of {name}"
    if rows > observed:
        text += f" ({rows - observed:,} more missing)"
    if paths == 1 and isinstance(index := labels.index(), pd.DatetimeIndex | pd.PeriodIndex):
        text += ", {} to {}".format(*index[[0, -1]].astype(str))
    return text


def _unit(labels: Labels) -> str:
    return f"rates are per {labels.time_unit or 'unit of dt or times'}"


def _time(fit: Solution, labels: Labels) -> str:
    if fit.series is None:
        return _unit(labels)
    kind = "step" if fit.series.steps is None else "uneven steps, on average"
    return f"{_unit(labels)}; {kind} {float(fit.series.dt):.5g} ({labels.reading})"


def _method(fit: Solution) -> str:
    choices = [f"{name}: {choice}" for name, choice in fit.method.choices.items()]
    return "; ".join([type(fit.method).__name__, *choices])


def _loose(fit: Solution) -> list[str]:
    """Positive parameters whose symmetric intervals say little."""
    found = zip(fit.names, fit.space.ranges, fit.estimate, fit.std_err.values(), strict=True)
    names = [
        name
        for name, span, value, error in found
        if span.low == 0 and 1.96 * error > value and not name.startswith("noise.")
    ]
    if not (names and fit.converged):
        return []
    return [
        f"The data say little about {', '.join(names)}: the interval reaches zero, and its "
        "symmetric form is rough. Use `profile_interval`, or a longer series."
    ]
