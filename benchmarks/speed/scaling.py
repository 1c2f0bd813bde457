"""Compilation, cores and memory. Each measurement has a process of its own."""

import functools
import tempfile

import jax
import numpy as np
import psutil

import jaxdiff as jd
from jaxdiff.study.workloads import WORKLOADS

from .clock import in_new_process, once, timed, with_peak
from .contests import options, simulated


def first_fits(name, method, y, cache=None):
    """A first fit, and then 50 more of other lengths."""
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    fit = functools.partial(jd.fit, type(WORKLOADS[name].model), **options(name, method))
    first = once(lambda: fit(y))[0]
    return first, 0.0 if cache else once(
        lambda: [fit(y[:n]) for n in np.linspace(1000, 2000, 50, dtype=int)]
    )[0]


def first_dynamax_fit(y):
    from benchmarks import peers

    return once(lambda: peers.dynamax_well(y[None], dt=0.25, noise_sd=0.25))[0]


def throughput(ys):
    settings = options("ou", "contrast")
    return len(ys) / timed(lambda: jd.fit_each(jd.OrnsteinUhlenbeck, ys, **settings), 4.0).warm


def large_study():
    ou, methods = WORKLOADS["ou"], {"contrast": jd.Contrast()}
    settings = {
        "n": 2000,
        "dt": 1.0,
        "key": jax.random.key(0),
        "fixed": ou.fixed,
        "progress": False,
    }
    study = functools.partial(
        jd.monte_carlo, ou.model, jd.Gaussian(ou.noise_sd), methods=methods, **settings
    )
    (seconds, _), peak = with_peak(lambda: once(lambda: study(replications=100_000).summary()))
    return seconds, peak


def long_fit(y):
    before = psutil.Process().memory_info().rss / 1e9
    timing, peak = with_peak(
        lambda: timed(lambda: jd.fit(jd.OrnsteinUhlenbeck, y, **options("ou", "contrast")))
    )
    return timing.warm, peak - before


def main(output):
    print(
        f"dynamax, first fit of well: {in_new_process(first_dynamax_fit, simulated('well')):.1f} s"
    )
    for name, method in ("ou", "likelihood"), ("well", "likelihood"), ("well", "contrast"):
        first, rest = in_new_process(first_fits, name, method, simulated(name))
        with tempfile.TemporaryDirectory() as cache:
            cached = [
                in_new_process(first_fits, name, method, simulated(name), cache) for _ in "ab"
            ][1][0]
        print(
            f"{name}, {method}: first fit {first:.1f} s, from the cache {cached:.1f} s;",
            f"50 lengths {(first + rest) / first:.2f} first fits",
            flush=True,
        )

    process, ys, rates = psutil.Process(), simulated("ou", paths=1024), []
    cores = process.cpu_affinity()
    for count in 1, 2:
        process.cpu_affinity(cores[:count])  # which the new process inherits
        rates.append(in_new_process(throughput, ys))
    process.cpu_affinity(cores)
    print(f"fits a second: {rates[0]:.0f} on one core, {rates[1]:.0f} on two", flush=True)
    print(
        "10⁷ points: {:.1f} s, {:.2f} GB beyond the data".format(
            *in_new_process(long_fit, simulated("ou", 10**7))
        ),
        flush=True,
    )
    print("100,000 replications: {:.0f} s, peak {:.2f} GB".format(*in_new_process(large_study)))
