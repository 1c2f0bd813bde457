"""The log-likelihood against a brute-force filter, in every regime.

Each row evaluates `log_likelihood` at the true parameters, with the nodes that the library chose.
"""

import argparse

import jax
import numpy as np

import jaxdiff as jd
from jaxdiff.study.workloads import WORKLOADS
from tests.filters import fine_grid
from tests.filters.helpers import UserOU

ROWS = 2000
STATIONARY = jd.Likelihood(initial="stationary")


def cases():
    """Each model, with its step, its noise level and the brute-force chain."""
    for name, workload in WORKLOADS.items():
        model = workload.model
        if isinstance(model, jd.CIR):
            chain = fine_grid.cir_chain(model.rate, model.mean, model.sigma, 6.0)
        elif isinstance(model, jd.DoubleWell):
            chain = fine_grid.line_chain(lambda x: x - x**3, model.sigma, -3.0, 3.0)
        else:
            model = UserOU(model.rate, model.sigma)
            chain = fine_grid.line_chain(lambda x, m=model: -m.rate * x, model.sigma, -1.8, 1.8)
        yield name, model, workload.dt, workload.noise_sd, chain
    yield "cir-sigma-2", jd.CIR(1.0, 1.0, 2.0), 0.25, 0.1, fine_grid.cir_chain(1, 1, 2, 70.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--noises", nargs="+", default=["Gaussian", "Laplace", "Uniform"])
    arguments = parser.parse_args()
    print(f"{'model':12} {'noise':9} {'sd':>8} {'error':>9}")
    for name, model, dt, usual_sd, chain in cases():
        x = np.asarray(jd.simulate(model, key=jax.random.key(0), n=ROWS, dt=dt).x)
        step_sd = float(model.sigma) * np.sqrt(dt)
        for law in arguments.noises:
            for sd in (usual_sd, step_sd / 100, 10 * step_sd):
                y = x + sd * fine_grid.NOISES[law].rvs(ROWS, random_state=1)
                found = jd.log_likelihood(
                    model, y, dt=dt, noise=getattr(jd, law)(sd=sd), method=STATIONARY
                )
                error = found - fine_grid.run(chain, y, dt, law, sd).loglik
                print(f"{name:12} {law:9} {sd:8.4f} {error:9.1e}", flush=True)


if __name__ == "__main__":
    main()
