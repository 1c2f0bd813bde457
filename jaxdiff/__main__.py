"""Compare the Hermite, Euler and exact contrasts by Monte Carlo."""

import argparse
import pathlib

import jax

from . import Contrast, Euler, Exact, Gaussian, Hermite, monte_carlo
from .study.workloads import WORKLOADS


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m jaxdiff",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--workload", choices=WORKLOADS, default="ou", help="what to simulate")
    parser.add_argument("--replications", type=int, default=1000, help="the number of series")
    parser.add_argument("--n", type=int, default=2000, help="the length of each series")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the random key")
    parser.add_argument(
        "--output", type=pathlib.Path, default="results", help="the folder to write to"
    )
    options = parser.parse_args(arguments)

    workload = WORKLOADS[options.workload]
    try:
        options.output.mkdir(parents=True, exist_ok=True)
        study = monte_carlo(
            workload.model,
            Gaussian(sd=workload.noise_sd),
            n=options.n,
            dt=workload.dt,
            replications=options.replications,
            key=jax.random.key(options.seed),
            methods={
                "hermite": Contrast(Hermite()),
                "euler": Contrast(Euler()),
                "exact": Contrast(Exact()),
            },
            fixed=workload.fixed,
        )
    except (ValueError, MemoryError, OSError) as error:
        parser.error(str(error))

    table = study.summary()
    table["fits/s"] = [round(study.fits_per_second[method]) for method, _ in table.index]
    shown = ["truth", "bias", "bias_se", "sd", "rmse", "coverage", "failures", "fits/s"]
    print(f"\n{options.workload}: {len(study.replications):,} series of {options.n:,} points\n")
    print(table[shown].to_string(float_format="{:.4f}".format))
    stem = options.output / options.workload
    table.to_csv(stem.with_suffix(".csv"))
    study.plot().savefig(stem.with_suffix(".png"), dpi=150)
    print(f"\nSaved {stem}.png and {stem}.csv")


if __name__ == "__main__":
    main()
