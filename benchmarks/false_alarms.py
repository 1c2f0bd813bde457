"""How often the summary's checks doubt a true model: python -m benchmarks.false_alarms"""

import argparse
import collections
import warnings

import jax
import numpy as np

import jaxdiff as jd
from jaxdiff.study.workloads import WORKLOADS

UNEVEN = {"times": np.cumsum(np.random.default_rng(0).exponential(1 / 12, 2000))}
# name: workload, length, whether the noise is known, options that replace the defaults
CASES = {
    "ou": ("ou", 2000, False, {}),
    "ou-monthly": ("ou-monthly", 2000, False, {}),
    "ou-monthly-short": ("ou-monthly", 250, False, {}),
    "ou-monthly-uneven": ("ou-monthly", 2000, False, UNEVEN),
    "ou-monthly-contrast": ("ou-monthly", 2000, True, {"method": jd.Contrast()}),
    "ou-monthly-noise-free": ("ou-monthly", 250, False, {"noise": None}),
    "cir": ("cir", 2000, False, {}),
    "well": ("well", 2000, False, {}),
    "well-contrast": ("well", 2000, True, {"method": jd.Contrast()}),
}


def run(case: str, replications: int) -> str:
    name, n, known, options = CASES[case]
    load = WORKLOADS[name]
    noise = options.get("noise", jd.Gaussian(sd=load.noise_sd))
    times = options.get("times", load.dt * np.arange(n))
    paths = jd.simulate(load.model, noise, times=times, key=jax.random.key(0), paths=replications)
    assumed = noise if known else jd.Gaussian()
    options = {"times": times, "noise": assumed, "fixed": load.fixed} | options
    alarms, doubted, tested = collections.Counter(), 0, 0
    for y in np.asarray(paths.y):
        fit = jd.fit(type(load.model), y, **options)
        if fit.converged:
            checks = fit.diagnostics()
            alarms.update(checks.index[checks.doubtful])
            doubted, tested = doubted + checks.doubtful.any(), tested + 1
    return f"{case:<22} {doubted} of {tested} doubted ({doubted / tested:.1%})  {dict(alarms)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--replications", type=int, default=300)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", jd.ConvergenceWarning)
    for case in arguments.cases:
        print(run(case, arguments.replications), flush=True)
