"""Models and shortcuts that the likelihood's tests and benchmarks share."""

import numpy as np

import jaxdiff as jd


class UserOU(jd.Diffusion):
    """The Ornstein–Uhlenbeck model as a user writes it, so that it takes the general path."""

    rate: float = jd.positive()
    sigma: float = jd.positive()

    def drift(self, x):
        return -self.rate * x

    def volatility(self, x):
        return self.sigma


def loglik_at(model, noise, y, initial="stationary", **options):
    """The `Fit` at the given values, with no optimisation."""
    loss = jd.objective(model, y, noise=noise, method=jd.Likelihood(initial=initial), **options)
    return loss.result(loss.start)


def ou_path(rate, sigma, times, rng):
    """A stationary Ornstein–Uhlenbeck path with mean zero."""
    slopes = np.append(0.0, np.exp(-rate * np.diff(times)))
    x = sigma * np.sqrt((1 - slopes**2) / (2 * rate)) * rng.standard_normal(len(times))
    for row in range(1, len(x)):
        x[row] += slopes[row] * x[row - 1]
    return x
