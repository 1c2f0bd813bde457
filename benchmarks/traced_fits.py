"""Whether a fit that converges eagerly does so under `jit`, and what compiling it takes.

python -m benchmarks.traced_fits
"""

import itertools
import time
import warnings

import jax
import numpy as np

import jaxdiff as jd

SIGMAS, STEPS, NOISES, SEEDS = (0.5, 1.0, 1.6), (0.01, 0.1, 1.0), (0.02, 0.1, 0.5), (0, 1)


def fit(y, dt, sd):
    found = jd.fit(jd.CIR, y, dt=dt, noise=jd.Gaussian(sd))
    return found.code, found.loglik


def main():
    warnings.simplefilter("ignore")
    began, traced = time.perf_counter(), jax.jit(fit).lower(np.ones(250), 1.0, 1.0).compile()
    print(f"compiled in {time.perf_counter() - began:.0f} s", flush=True)
    gaps = []
    for sigma, dt, sd, seed in itertools.product(SIGMAS, STEPS, NOISES, SEEDS):
        model, key = jd.CIR(1.0, 1.0, sigma), jax.random.key(seed)
        y = np.asarray(jd.simulate(model, jd.Gaussian(sd), n=250, dt=dt, key=key).y)
        (eager, loglik), (status, other) = fit(y, dt, sd), traced(y, dt, sd)
        gaps.append(abs(loglik - other) if status != jd.Status.UNRESOLVED else np.nan)
        if max(eager, status) > jd.Status.WEAK_NOISE or gaps[-1] > 0.01:
            names = jd.Status(int(eager)).name, jd.Status(int(status)).name
            print(sigma, dt, sd, seed, *names, f"{other - loglik:+.3f}", flush=True)
    print(f"{np.isfinite(gaps).sum()} of {len(gaps)} resolved; largest gap {np.nanmax(gaps):.4f}")


if __name__ == "__main__":
    main()
