"""Fits a second in a large batch, on whatever device JAX finds."""

import functools

import jax

import jaxdiff as jd

from .cases import CASES, METHODS
from .clock import row, timed

WORKLOADS = "ou", "ou-monthly", "cir", "well", "well-coarse", "cir, no noise"


def main(output):
    device = jax.devices()[0]
    print(device.device_kind)
    row("workload", "method", "series", "first call, s", "fits a second", "converged")
    for name in WORKLOADS:
        count = (1024 if name.startswith("ou") else 256) * (1 if device.platform == "cpu" else 16)
        ys = CASES[name].series(paths=count)
        for method in METHODS:
            timing = timed(functools.partial(CASES[name].run, jd.fit_each, ys, method))
            converged = timing.result.converged.mean()
            row(name, method, f"{count:,}", timing.cold, count / timing.warm, converged)
