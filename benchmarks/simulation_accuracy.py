"""Simulated paths against a birth-death chain on a fine grid, in Monte Carlo standard errors.

    python -m benchmarks.simulation_accuracy [SEED]

Each path has 20,000 points, at a step of 0.01 to 100 relaxation times. The scores test the mean and
variance of each state given the one before, and the mean, variance and three quantiles of them all.
"""

import sys
import time

import jax
import numpy as np

import jaxdiff as jd
from tests.transitions.reference import AWKWARD, Reference

STEPS = 0.01, 0.1, 1.0, 100.0
CATALOGUE = {
    "AitSahalia": (jd.AitSahalia(0.1, 0.2, 0.5, -0.6, 0.4, 1.2), 0.02, 12.0),
    "CIR": (jd.CIR(1.0, 1.0, 1.7), 0.0, 30.0),
    "CKLS": (jd.CKLS(1.0, 1.0, 0.6, 0.75), 0.0, 14.0),
    "DoubleWell": (jd.DoubleWell(1.0, 1.0, 0.7), -2.6, 2.6),
    "Jacobi": (jd.Jacobi(1.0, 0.3, 1.2), 0.0, 1.0),
    "Logistic": (jd.Logistic(1.0, 1.0, 0.7), 1e-4, 8.0),
    "OrnsteinUhlenbeck": (jd.OrnsteinUhlenbeck(1.0, 0.0, 1.0), -5.0, 5.0),
    "ThreeHalves": (jd.ThreeHalves(4.0, 0.5, 0.5), 0.1, 4.0),
    "TiltedDoubleWell": (jd.TiltedDoubleWell(1.0, 1.0, 0.7, 0.0, 0.2), -2.6, 2.6),
}


def main(seed=0):
    print("| model |", " | ".join(f"{step:g}" for step in STEPS), "| seconds |")
    everything = []
    for number, (name, (model, low, high)) in enumerate((CATALOGUE | AWKWARD).items()):
        reference, began, cells = Reference(model, low, high), time.perf_counter(), []
        for place, step in enumerate(STEPS):
            dt = step * reference.relaxation_time
            key = jax.random.key(1000 * seed + 10 * number + place)
            scores = reference.scores(jd.simulate(model, n=20_000, dt=dt, key=key).x, dt)
            everything.extend(scores)
            cells.append(f"{max(scores, key=abs):.1f}")
        print(
            f"| {name} |", " | ".join(cells), f"| {time.perf_counter() - began:.0f} |", flush=True
        )
    rms, largest = np.sqrt(np.mean(np.square(everything))), np.abs(everything).max()
    print(f"{len(everything)} scores: root mean square {rms:.2f}, largest {largest:.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
