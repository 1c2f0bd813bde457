"""Every public verb beside its peer, cold and warm, on models that nothing was tuned on.

Each model and length has a process for jaxdiff, in which the verbs run in order, and one for the
peer. So a cold call reuses what the calls before it compiled, as it would for a user.
"""

import functools
import warnings
from typing import NamedTuple

import jax
import numpy as np

import jaxdiff as jd

from .cases import CASES, METHODS
from .clock import in_new_process, row, timed, with_peak
from .curves import kramersmoyal

_LONG = 10**5  # beyond which a batch is two series, and the peers are spared it


class Measure(NamedTuple):
    """Seconds for a first call; milliseconds a series after that; peak gigabytes; an error."""

    cold: float
    warm: float
    peak: float
    error: float | None
    result: object


def measure(call, error=lambda result: None, count=1):
    timing, peak = with_peak(functools.partial(timed, call, 0.5))
    return Measure(
        timing.cold, 1e3 * timing.warm / count, peak, error(timing.result), timing.result
    )


def state_error(case, x, smoothed):
    """Relative to that of the observations themselves."""
    return np.sqrt(np.mean((np.asarray(smoothed) - x) ** 2)) / case.noise_sd


def curve_error(case, x, variance):
    """The relative error of σ², between the state's quartiles."""
    states = np.quantile(x, np.linspace(0.25, 0.75, 9))
    return np.sqrt(np.mean((variance(states) / case.model.volatility_at(states) ** 2 - 1) ** 2))


def ours(name, n, ys):
    warnings.simplefilter("ignore", jd.ConvergenceWarning)
    case, key, count, found = CASES[name], jax.random.key(0), len(ys), {}

    def fitting(call, count=1):
        return measure(call, lambda fits: case.error(fits.estimate), count)

    found["simulate"] = measure(lambda: case.simulate(n))
    x, y = np.asarray(found["simulate"].result.x), np.asarray(found["simulate"].result.y)
    for method in reversed(METHODS):
        found[f"fit, {method}"] = fitting(functools.partial(case.run, jd.fit, y, method))
        fit, loss = found[f"fit, {method}"].result, case.run(jd.objective, y, method)
        if method == "likelihood":
            found["smooth"] = measure(fit.smooth, lambda band: state_error(case, x, band["mean"]))
        gradient = jax.jit(jax.value_and_grad(loss))
        found[f"gradient, {method}"] = measure(functools.partial(gradient, loss.start))
        each = functools.partial(case.run, jd.fit_each, ys, method)
        found[f"fit_each, {method}"] = fitting(each, count)
        repeats = {"key": key, "replications": count}
        design = {"n": n, "dt": case.dt, "methods": {method: METHODS[method]}, "progress": False}
        study = functools.partial(jd.monte_carlo, case.model, case.noise, **design, **repeats)
        found[f"monte_carlo, {method}"] = measure(study, count=count)
        bootstrap = functools.partial(jd.bootstrap, fit, **repeats)
        found[f"bootstrap, {method}"] = measure(bootstrap, count=count)
    found["fit_nonparametric"] = measure(
        lambda: jd.fit_nonparametric(y, dt=case.dt, noise=case.noise),
        lambda curves: curve_error(case, x, curves.variance),
    )
    return {verb: figures._replace(result=None) for verb, figures in found.items()}, x, y


def theirs(name, x, y, ys):
    case, peer, n, count = CASES[name], CASES[name].peer, len(y), len(ys)
    found = {
        "simulate": measure(lambda: peer.simulate(n, 1)),
        "fit": measure(lambda: peer.fit(y[None]), case.error),
        "smooth": measure(lambda: peer.smooth(y), lambda mean: state_error(case, x, mean)),
        "gradient": measure(lambda: peer.gradient(y)),
        "fit_nonparametric": measure(
            lambda: kramersmoyal(y, case.dt), lambda variance: curve_error(case, x, variance)
        ),
    }
    if n < _LONG:
        found["fit_each"] = measure(lambda: peer.fit(ys), case.error, count)
        study = measure(lambda: peer.fit(peer.simulate(n, count)), count=count)
        found["monte_carlo"] = found["bootstrap"] = study
    return {verb: figures._replace(result=None) for verb, figures in found.items()}


def main(output, names=("built-in", "user-written"), lengths=(200, 2000)):
    for name in names:
        row("n", "verb", "cold, s", "warm, ms", "peak, GB", "error", *_PEER_COLUMNS)
        for n in lengths:
            ys = CASES[name].series(n, paths=64 if n < _LONG else 2)
            found, x, y = in_new_process(ours, name, n, ys)
            rivals = in_new_process(theirs, name, x, y, ys)
            for verb, figures in found.items():
                rival = rivals.get(verb.split(",")[0])
                beside = rival and (rival.cold, rival.warm, rival.error, rival.warm / figures.warm)
                row(f"{n:,}", verb, *figures[:4], *(beside or [None] * 4))


_PEER_COLUMNS = "peer: cold, s", "warm, ms", "error", "ratio"
