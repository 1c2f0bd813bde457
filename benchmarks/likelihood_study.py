"""The likelihood's error, coverage and convergence over many simulated series."""

import argparse

import jax
import numpy as np

import jaxdiff as jd
from jaxdiff.study.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=["ou-monthly", "cir", "well", "well-coarse"]
    )
    parser.add_argument("--replications", type=int, default=2000)
    arguments = parser.parse_args()
    print(f"{'workload':12} {'noise':10} {'converged':>9}  RMSE / bound, and coverage")
    for name in arguments.workloads:
        model, dt, sd, known_bound, estimated_bound, fixed = WORKLOADS[name]
        key, paths = jax.random.key(0), arguments.replications
        ys = np.asarray(jd.simulate(model, jd.Gaussian(sd), key=key, n=2000, dt=dt, paths=paths).y)
        for label, noise, bound in (
            ("known", jd.Gaussian(sd), known_bound),
            ("estimated", jd.Gaussian(), estimated_bound),
        ):
            fits = jd.fit_each(type(model), ys, dt=dt, noise=noise, fixed=fixed)
            kept, cells = fits[fits.converged], []
            for (parameter, (low, high)), least in zip(kept.conf_int().items(), bound, strict=True):
                truth = sd if parameter == "noise.sd" else getattr(model, parameter)
                rmse = np.sqrt(np.mean((kept.params[parameter] - truth) ** 2))
                coverage = np.mean((low <= truth) & (truth <= high))
                cells.append(f"{parameter} {rmse / least:.2f} {coverage:.1%}")
            print(
                f"{name:12} {label:10} {fits.converged.mean():9.2%}  {', '.join(cells)}", flush=True
            )


if __name__ == "__main__":
    main()
