"""Compilation, length, cores and memory. Each measurement has a process of its own."""

import functools
import os
import tempfile

import jax
import numpy as np
import psutil

import jaxdiff as jd

from .cases import CASES, METHODS
from .clock import in_new_process, once, row, timed, with_peak


def first_fits(name, method, y, cache=None):
    """The seconds of a first fit, and of 50 of other lengths after it."""
    os.environ["JAXDIFF_CACHE"] = cache or "off"
    fit = functools.partial(CASES[name].run, jd.fit, method=method)
    lengths = [] if cache else np.linspace(1000, 2000, 50, dtype=int)
    return once(lambda: fit(y))[0], once(lambda: [fit(y[:n]) for n in lengths])[0]


def first_dynamax_fit(y, optimiser):
    """The seconds until it has the estimates, and until it has their standard errors too."""
    peer = CASES["well"].peer
    seconds, z = once(lambda: getattr(peer, f"by_{optimiser}")(y))
    return seconds, seconds + once(lambda: peer.with_errors(z, y))[0]


def compilation():
    row("dynamax's optimiser", "first estimates on well, s", "with standard errors, s")
    for optimiser in "optax", "scipy":
        row(optimiser, *in_new_process(first_dynamax_fit, CASES["well"].series(), optimiser))
    row("workload", "method", "first fit, s", "from the cache, s", "50 lengths, in first fits")
    for name in "well", "ou":
        for method in METHODS:
            job = functools.partial(in_new_process, first_fits, name, method, CASES[name].series())
            first, rest = job()
            with tempfile.TemporaryDirectory() as cache:
                job(cache)
                row(name, method, first, job(cache)[0], (first + rest) / first)


def long_fit(name, method, y):
    before = psutil.Process().memory_info().rss / 1e9
    timing, peak = with_peak(lambda: timed(lambda: CASES[name].run(jd.fit, y, method)))
    return timing.warm, peak - before


def lengths():
    row("workload", "method", "points", "warm, s", "GB beyond the data")
    for name, method, longest in ("ou", "contrast", 7), ("well", "likelihood", 6):
        y = CASES[name].series(10**longest)
        for n in 10 ** np.arange(longest - 2, longest + 1):
            row(name, method, f"{n:,}", *in_new_process(long_fit, name, method, y[:n]))


def throughput(name, method, ys):
    return len(ys) / timed(lambda: CASES[name].run(jd.fit_each, ys, method), 4.0).warm


def cores():
    row("workload", "method", "fits a second, one core", "two cores", "ratio")
    process = psutil.Process()
    allowed = process.cpu_affinity()
    for name, method, count in ("ou", "contrast", 2048), ("well", "likelihood", 256):
        ys, rates = CASES[name].series(paths=count), []
        for used in 1, 2:
            process.cpu_affinity(allowed[:used])  # which the new process inherits
            rates.append(in_new_process(throughput, name, method, ys))
        process.cpu_affinity(allowed)
        row(name, method, *rates, rates[1] / rates[0])


def large_study():
    ou, methods = CASES["ou"], {"contrast": jd.Contrast()}
    design = {"n": 2000, "dt": ou.dt, "fixed": ou.fixed, "methods": methods, "progress": False}
    study = functools.partial(jd.monte_carlo, ou.model, ou.noise, key=jax.random.key(0), **design)
    (seconds, _), peak = with_peak(lambda: once(lambda: study(replications=100_000).summary()))
    return seconds, peak


def main(output):
    compilation()
    lengths()
    cores()
    print("100,000 replications: {:.0f} s, peak {:.2f} GB".format(*in_new_process(large_study)))
