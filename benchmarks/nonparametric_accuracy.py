"""Accuracy and band coverage of the default nonparametric estimator.

    python -m benchmarks.nonparametric_accuracy [--replications R]

The last group of curves played no part in the estimator's design.
"""

import argparse
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxdiff as jd
from benchmarks.schmisser import NOISES, PaperModel

N = 20_000


class Bump(jd.Diffusion):
    def drift(self, x):
        return -jnp.tanh(2 * x) - x / 4

    def volatility(self, x):
        return 0.6 + 0.6 * jnp.exp(-4 * (x - 0.4) ** 2)


class Washboard(jd.Diffusion):
    def drift(self, x):
        return 1.5 * jnp.cos(2 * x) - x / 2

    def volatility(self, x):
        return jnp.sqrt(1.2 + 0.6 * jnp.sin(1.5 * x))


class Case(NamedTuple):
    model: jd.Diffusion
    dt: float
    noise: jd.Noise | None
    # By default, the range in which the path spends 90% of its time.
    interval: tuple[float, float] | None = None


WELL = jd.DoubleWell(a=1.0, b=1.0, sigma=0.7)
GROUPS = {
    "double well": {
        "dt 0.25": Case(WELL, 0.25, jd.Gaussian(sd=0.25), (-1.2, 1.2)),
        "dt 1": Case(WELL, 1.0, jd.Gaussian(sd=0.25), (-1.2, 1.2)),
    },
    "Schmisser": {
        f"model {number}, {noise}": Case(PaperModel(float(number)), 0.01, NOISES[noise][0], (-1, 1))
        for number, noise in zip(
            (1, 2, 3, 4), ("laplace", "gaussian", "uniform", "gaussian"), strict=True
        )
    },
    "held out": {
        "bump": Case(Bump(), 0.05, jd.Laplace(sd=0.15)),
        "washboard": Case(Washboard(), 0.1, jd.Uniform(sd=0.3)),
        "3/2 power": Case(jd.CKLS(rate=0.8, mean=1.0, sigma=0.5, gamma=1.5), 0.05, None),
        "logistic": Case(
            jd.Logistic(rate=1.0, capacity=100.0, sigma=0.4), 0.2, jd.StudentT(sd=8.0, df=6.0)
        ),
    },
}


def measure(case, y, x):
    fit = jd.fit_nonparametric(y, dt=case.dt, interval=case.interval)
    grid = np.linspace(*(case.interval or np.quantile(x, [0.05, 0.95])), 49)
    drift, variance = case.model.drift_at(grid), case.model.volatility_at(grid) ** 2
    bands = {"drift": (drift, fit.drift_band(grid)), "σ²": (variance, fit.variance_band(grid))}
    row = {"σ² error": np.sqrt(np.mean((fit.variance(grid) / variance - 1) ** 2))}
    for name, (truth, (low, high)) in bands.items():
        row[f"{name} coverage"] = np.mean((low <= truth) & (truth <= high))
    if case.model is WELL:
        points = fit.stable_points()
        row["worse stable point"] = np.abs(points - [-1, 1]).max() if len(points) == 2 else np.inf
    return {name: float(value) for name, value in row.items()} | {"failures": not fit.converged}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=40)
    replications = parser.parse_args().replications

    rows = []
    for group, cases in GROUPS.items():
        for name, case in cases.items():
            key = jax.random.key(len(rows))
            paths = jd.simulate(
                case.model, case.noise, n=N, dt=case.dt, key=key, paths=replications
            )
            for y, x in zip(np.array(paths.y), np.array(paths.x), strict=True):
                rows.append({"group": group, "case": name} | measure(case, y, x))
    runs = pd.DataFrame(rows)
    table = runs.groupby(["group", "case"], sort=False).mean()
    print(table.to_string(float_format="{:.3f}".format, na_rep=""))
    print(table.groupby("group", sort=False).mean().filter(like="coverage").round(3))
    worst = runs.groupby("case")["worse stable point"].max().dropna()
    print("Largest distance of a stable point from ±1:", worst.round(3).to_dict())


if __name__ == "__main__":
    main()
