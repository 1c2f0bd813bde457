"""Both nonparametric estimators beside kramersmoyal and StochasticForceInference.

    python -m benchmarks.nonparametric_speed [--peers NAME ...] [--points N ...]

The series is Schmisser's model 1 (σ² = 1) at a step of 1e-4, with noise of sd 1.
"""

import argparse
import time

import jax
import numpy as np

import jaxdiff as jd

DT, BLOCK = 1e-4, 100


def block_means(y):
    return jd.fit_nonparametric(y, dt=DT, method=jd.BlockMeans()).variance(0.0)


def default(y):
    return jd.fit_nonparametric(y, dt=DT).variance(0.0)


def kramersmoyal(y):
    from kramersmoyal import km

    coefficients, (centres,) = km(y, powers=2)
    return 2 * coefficients[2, np.abs(centres).argmin()] / DT


def sfi(y, parametric=False):
    """A cubic drift and a quadratic variance by its linear estimators, on block means."""
    from SFI import OverdampedLangevinInference, TrajectoryCollection
    from SFI.bases import monomials_up_to

    means = y.reshape(-1, BLOCK).mean(axis=1, keepdims=True)
    data = TrajectoryCollection.from_arrays(X=means, dt=BLOCK * DT)
    inference = OverdampedLangevinInference(data)
    inference.compute_diffusion_constant()
    infer_force = inference.infer_force if parametric else inference.infer_force_linear
    infer_force(monomials_up_to(order=3, dim=1, rank="vector"))
    inference.infer_diffusion_linear(monomials_up_to(order=2, dim=1, rank="symmetric_matrix"))
    return 2 * inference.diffusion_inferred(np.zeros((1, 1))).squeeze()


def sfi_noisy(y):
    """The same, with the estimator of the drift that it recommends for noisy data."""
    return sfi(y, parametric=True)


PEERS = {peer.__name__: peer for peer in (kramersmoyal, sfi, sfi_noisy)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--points", nargs="+", type=int, default=[10**5, 10**6, 10**7])
    options = parser.parse_args()

    model, noise = jd.OrnsteinUhlenbeck(rate=2.0, mean=0.0, sigma=1.0), jd.Gaussian(sd=1.0)
    path = jd.simulate(model, noise, n=max(options.points), dt=DT, key=jax.random.key(0))
    print(f"{'':14}{'points':>10}{'first (s)':>11}{'warm (s)':>10}{'σ²(0)':>10}")
    for points in options.points:
        y = np.array(path.y[:points])
        peers = [PEERS[name] for name in options.peers if points == 10**6]
        for estimator in (block_means, default, *peers):
            seconds = []
            for _ in range(4):
                start = time.perf_counter()
                variance = float(estimator(y))
                seconds.append(time.perf_counter() - start)
            times = f"{seconds[0]:11.2f}{np.median(seconds[1:]):10.3f}"
            print(f"{estimator.__name__:14}{points:10}{times}{variance:10.3f}", flush=True)


if __name__ == "__main__":
    main()
