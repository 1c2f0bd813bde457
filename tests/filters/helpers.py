"""Models and shortcuts that the likelihood's tests and benchmarks share."""

import jax.numpy as jnp
import numpy as np

import jaxdiff as jd
from jaxdiff.estimation.plan import make_plan
from jaxdiff.numerics.batching import broadcast
from jaxdiff.numerics.optimise import ONE
from jaxdiff.series import as_series


class UserOU(jd.Diffusion):
    """The Ornstein–Uhlenbeck model in a disguise, so that it takes the general filters."""

    rate: float = jd.positive()
    sigma: float = jd.positive()

    def drift(self, x):
        return -self.rate * jnp.clip(x, -1e6, 1e6)

    def volatility(self, x):
        return self.sigma


class UserCIR(jd.CIR):
    """A new formula drops the closed form."""

    def drift(self, x):
        return self.rate * (self.mean - x)


def placed(used, model, noise, y, stationary=True, transition=None, **sampling):
    """The criterion at the given values, on one filter, and the `z` of those values."""
    method = jd.Likelihood(transition or jd.Exact(), initial="stationary" if stationary else "flat")
    plan, series = make_plan(model, as_series(y, **sampling), noise, method)
    criterion = plan.criterion(broadcast(series, 1))
    z = criterion.problem.start
    return criterion.placed(used, z, ONE), z


def loglik_on(*arguments, **options):
    criterion, z = placed(*arguments, **options)
    return -criterion.value(z, ONE)[0]


def posterior_on(*arguments, levels, **options):
    criterion, z = placed(*arguments, **options)
    return criterion.posterior(z, np.asarray(levels))


def cir_path(sigma, dt, rows, rng, x=1.0):
    """With rate and mean one."""
    path, scale = [x], -(sigma**2) * np.expm1(-dt) / 4
    for _ in range(rows - 1):
        path.append(scale * rng.noncentral_chisquare(4 / sigma**2, path[-1] * np.exp(-dt) / scale))
    return np.array(path)


def ou_path(rate, sigma, times, rng):
    """A stationary Ornstein–Uhlenbeck path with mean zero."""
    slopes = np.append(0.0, np.exp(-rate * np.diff(times)))
    x = sigma * np.sqrt((1 - slopes**2) / (2 * rate)) * rng.standard_normal(len(times))
    for row in range(1, len(x)):
        x[row] += slopes[row] * x[row - 1]
    return x
