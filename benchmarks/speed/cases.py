"""The models that are timed, with their sampling and their best peer."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxdiff as jd
from jaxdiff.study.workloads import WORKLOADS

METHODS = {"contrast": jd.Contrast(), "likelihood": jd.Likelihood()}


class Gompertz(jd.Diffusion):
    rate: float = jd.positive()
    size: float = jd.positive()
    sigma: float = jd.positive()
    domain = (0.0, float("inf"))

    def drift(self, x):
        return self.rate * x * jnp.log(self.size / x)

    def volatility(self, x):
        return self.sigma * x


class Case(NamedTuple):
    model: jd.Diffusion
    dt: float
    noise_sd: float | None
    fixed: dict | None = None

    @property
    def truth(self):
        values = vars(self.model).items()
        return tuple(float(value) for name, value in values if name not in (self.fixed or {}))

    @property
    def noise(self):
        return self.noise_sd and jd.Gaussian(self.noise_sd)

    def simulate(self, n=2000, paths=None):
        key = jax.random.key(0)
        return jd.simulate(self.model, self.noise, key=key, n=n, dt=self.dt, paths=paths)

    def series(self, n=2000, paths=None):
        return np.asarray(self.simulate(n, paths).y)

    def run(self, verb, y, method):
        """Call `fit`, `fit_each` or `objective`, with no start and with the noise known."""
        options = {"dt": self.dt, "noise": self.noise, "fixed": self.fixed}
        return verb(type(self.model), y, method=METHODS[method], **options)

    def error(self, estimates):
        """The root mean squared relative error of the parameters."""
        return np.sqrt(np.mean((estimates / np.array(self.truth) - 1) ** 2))

    @property
    def peer(self):
        from . import peers  # not before, so that a first fit finds nothing of theirs loaded

        settings = self.truth, self.dt, self.noise_sd
        if isinstance(self.model, jd.DoubleWell):
            return peers.DynamaxWell(*settings, substeps=8 if self.dt > 0.5 else 1)
        kinds = {jd.OrnsteinUhlenbeck: peers.Statsmodels, Gompertz: peers.DynamaxGompertz}
        return kinds.get(type(self.model), peers.Pymle)(*settings)


CASES = {name: Case(w.model, w.dt, w.noise_sd, w.fixed) for name, w in WORKLOADS.items()}
CASES["cir, no noise"] = CASES["cir"]._replace(noise_sd=None)
# Not among the workloads, so that nothing was tuned on them.
CASES["built-in"] = Case(jd.OrnsteinUhlenbeck(rate=35.0, mean=20.0, sigma=12.0), 0.008, 0.5)
CASES["user-written"] = Case(Gompertz(rate=0.4, size=300.0, sigma=0.2), 0.7, 20.0)
