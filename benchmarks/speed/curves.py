"""Both nonparametric estimators beside kramersmoyal and StochasticForceInference.

The series is Schmisser's model 1 (σ² = 1) at a step of 1e-4, with noise of sd 1. Each estimator
gives σ² as a function.
"""

import functools

import numpy as np

import jaxdiff as jd

from .cases import Case
from .clock import row, timed

_CASE = Case(jd.OrnsteinUhlenbeck(rate=2.0, mean=0.0, sigma=1.0), 1e-4, 1.0)
_BLOCK = 100


def block_means(y, dt):
    return jd.fit_nonparametric(y, dt=dt, method=jd.BlockMeans()).variance


def default(y, dt):
    return jd.fit_nonparametric(y, dt=dt).variance


def kramersmoyal(y, dt):
    from kramersmoyal import km

    coefficients, (centres,) = km(y, powers=2)
    return lambda x: 2 * np.interp(x, centres, coefficients[2]) / dt


def sfi(y, dt, parametric=False):
    """A cubic drift and a quadratic variance by its linear estimators, on block means."""
    from SFI import OverdampedLangevinInference, TrajectoryCollection
    from SFI.bases import monomials_up_to

    means = y.reshape(-1, _BLOCK).mean(axis=1, keepdims=True)
    data = TrajectoryCollection.from_arrays(X=means, dt=_BLOCK * dt)
    inference = OverdampedLangevinInference(data)
    inference.compute_diffusion_constant()
    infer_force = inference.infer_force if parametric else inference.infer_force_linear
    infer_force(monomials_up_to(order=3, dim=1, rank="vector"))
    inference.infer_diffusion_linear(monomials_up_to(order=2, dim=1, rank="symmetric_matrix"))
    return lambda x: 2 * inference.diffusion_inferred(np.reshape(x, (-1, 1))).squeeze()


def sfi_noisy(y, dt):
    """The same, with the estimator of the drift that it recommends for noisy data."""
    return sfi(y, dt, parametric=True)


def variance_at_zero(estimator, y):
    return float(estimator(y, _CASE.dt)(0.0))


def main(output):
    y = _CASE.series(10**7)
    row("estimator", "points", "cold, s", "warm, s", "σ²(0)")
    for n in 10**5, 10**6, 10**7:
        for estimator in block_means, default, *(kramersmoyal, sfi, sfi_noisy) * (n == 10**6):
            row(
                estimator.__name__,
                f"{n:,}",
                *timed(functools.partial(variance_at_zero, estimator, y[:n])),
            )
