"""The likelihood beside statsmodels and dynamax: seconds a fit, standard errors included."""

import argparse
import functools
import resource
import time

import jax
import numpy as np

import jaxdiff as jd
from benchmarks import peers
from jaxdiff.study.workloads import WORKLOADS

# For each workload: its peer, and how many series the peer and the library fit in a batch.
CONTESTS = {
    "ou": (peers.statsmodels_ou, 16, 1024),
    "well": (peers.dynamax_well, 32, 64),
    "well-coarse": (functools.partial(peers.dynamax_well, substeps=8), 16, 128),
}


def timed(function, *arguments, **options):
    """The seconds of a first call and of a second, and the result."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = function(*arguments, **options)
        seconds.append(time.perf_counter() - start)
    return *seconds, result


def simulated(name: str, n: int, paths: int | None = None) -> np.ndarray:
    model, dt, sd, *_ = WORKLOADS[name]
    path = jd.simulate(model, jd.Gaussian(sd), key=jax.random.key(0), n=n, dt=dt, paths=paths)
    return np.asarray(path.y)


def contest(name: str, known: bool, single: bool) -> None:
    model, dt, sd, _, _, fixed = WORKLOADS[name]
    peer, peer_count, count = CONTESTS[name]
    ys, sd = simulated(name, 2000, count), sd if known else None
    options = {"dt": dt, "noise": jd.Gaussian(sd), "fixed": fixed}
    if single:
        peer_count = count = 1
        first, ours, fits = timed(jd.fit, type(model), ys[0], **options)
    else:
        first, ours, fits = timed(jd.fit_each, type(model), ys, **options)
    peer_first, theirs, found = timed(peer, ys[:peer_count], dt=dt, noise_sd=sd)
    ours, theirs = ours / count, theirs / peer_count
    print(f"{name}: {theirs / ours:.1f} times as fast")
    for label, seconds, cold, estimates in (
        ("jaxdiff", ours, first, np.atleast_2d(fits.estimate)),
        ("peer", theirs, peer_first, found.estimate),
    ):
        mean = np.round(estimates.mean(0), 3)
        print(f"  {label:8} {1e3 * seconds:8.2f} ms a fit, first call {cold:5.1f} s, mean {mean}")


def lengths(name: str, sizes: list[int]) -> None:
    model, dt, sd, _, _, fixed = WORKLOADS[name]
    for n in sizes:
        y = simulated(name, n)
        _, seconds, fit = timed(jd.fit, type(model), y, dt=dt, noise=jd.Gaussian(sd), fixed=fixed)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{name}, n = {n:,}: {seconds:.3f} s, peak so far {peak:.2f} GB, {fit.status}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(CONTESTS))
    parser.add_argument("--estimated", action="store_true", help="estimate the noise level")
    parser.add_argument("--single", action="store_true", help="time one fit, not a batch")
    parser.add_argument("--lengths", type=int, nargs="+", help="time one fit at each length")
    arguments = parser.parse_args()
    for name in arguments.workloads:
        if arguments.lengths:
            lengths(name, arguments.lengths)
        else:
            contest(name, not arguments.estimated, arguments.single)


if __name__ == "__main__":
    main()
