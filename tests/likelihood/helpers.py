"""Models and shortcuts that the likelihood's tests and benchmarks share."""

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
