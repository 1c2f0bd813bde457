"""Other libraries doing the same jobs, each used as its documentation advises.

A peer is made from a model's true values, which only its `simulate`, `gradient` and `smooth` see,
and a start near them. Its `fit` gives a row of estimates for each series, in jaxdiff's parameters.
"""

import contextlib
import dataclasses
import functools
import io
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
from dynamax import nonlinear_gaussian_ssm as ssm
from pymle.core.TransitionDensity import ExactDensity
from pymle.fit.AnalyticalMLE import AnalyticalMLE
from pymle.models.CIR import CIR
from scipy import optimize
from statsmodels.tsa.statespace.sarimax import SARIMAX

jax.config.update("jax_enable_x64", True)

_START = 0.8  # of the true values, for peers that cannot find a start of their own


@dataclasses.dataclass(frozen=True)
class Peer:
    truth: tuple[float, ...]
    dt: float
    noise_sd: float | None


class Statsmodels(Peer):
    """An Ornstein–Uhlenbeck model as a noisy AR(1): rate, mean and sigma, or with no mean."""

    name = "statsmodels"

    def _model(self, y):
        trend = "c" if len(self.truth) == 3 else "n"
        return SARIMAX(y, order=(1, 0, 0), trend=trend, measurement_error=True)

    @property
    def _values(self):
        rate, *mean, sigma = self.truth
        slope = np.exp(-rate * self.dt)
        variances = self.noise_sd**2, sigma**2 * (1 - slope**2) / (2 * rate)
        return np.array([*((1 - slope) * np.array(mean)), slope, *variances])

    def _fit_one(self, y):
        model, known = self._model(y), {"var.measurement_error": self.noise_sd**2}
        with model.fix_params(known), warnings.catch_warnings(action="ignore"):
            *intercept, slope, _, variance = model.fit(disp=False).params  # with a covariance
        rate = -np.log(slope) / self.dt
        mean = np.array(intercept) / (1 - slope)
        return rate, *mean, np.sqrt(2 * rate * variance / (1 - slope**2))

    def fit(self, ys):
        return np.array([self._fit_one(y) for y in ys])

    def simulate(self, n, paths):
        return np.array([self._model(np.zeros(n)).simulate(self._values, n) for _ in range(paths)])

    def gradient(self, y):
        return self._model(y).score(self._values)

    def smooth(self, y):
        return self._model(y).smooth(self._values, cov_type="none").smoothed_state[0]


@dataclasses.dataclass(frozen=True)
class Dynamax(Peer):
    """The unscented filter's likelihood: jitted, vmapped, and maximised by `optax.lbfgs`."""

    name = "dynamax"

    def system(self, values):
        """The state-space model at these parameter values."""
        raise NotImplementedError

    def _scalar_system(self, mean, variance, flow, step_variance, emission=lambda x: x):
        first, moved, seen = (v * jnp.eye(1) for v in (variance, step_variance, self.noise_sd**2))
        return ssm.ParamsNLGSSM(jnp.full(1, mean), first, flow, moved, emission, seen)

    def _loss(self, z, y):
        system, tuning = self.system(jnp.exp(z)), ssm.UKFHyperParams()
        filtered = ssm.unscented_kalman_filter(system, y[:, None], tuning, output_fields=[])
        return -filtered.marginal_loglik / y.size

    @functools.partial(jax.jit, static_argnums=0)
    def by_optax(self, y):
        return _lbfgs(functools.partial(self._loss, y=y), np.log(_START * np.array(self.truth)))

    def by_scipy(self, y):
        """The least that there is to compile: one gradient."""
        gradient = jax.jit(jax.value_and_grad(self._loss))
        start = np.log(_START * np.array(self.truth))
        return optimize.minimize(gradient, start, (y,), "L-BFGS-B", jac=True).x

    @functools.partial(jax.jit, static_argnums=0)
    def with_errors(self, z, y):
        cov = jnp.linalg.inv(jax.hessian(self._loss)(z, y) * y.size)
        return jnp.exp(z), jnp.exp(z) * jnp.sqrt(jnp.diag(cov))

    @functools.partial(jax.jit, static_argnums=0)
    def _fit_each(self, ys):
        return jax.lax.map(lambda y: self.with_errors(self.by_optax(y), y), ys, batch_size=32)

    def fit(self, ys):
        return jax.device_get(self._fit_each(ys))[0]

    @functools.partial(jax.jit, static_argnums=(0, 1, 2))
    def simulate(self, n, paths):
        draw = functools.partial(ssm.NonlinearGaussianSSM(1, 1).sample, self.system(self.truth))
        return jax.vmap(lambda key: draw(key, n)[1][:, 0])(
            jax.random.split(jax.random.key(0), paths)
        )

    @functools.partial(jax.jit, static_argnums=0)
    def gradient(self, y):
        return jax.value_and_grad(self._loss)(jnp.log(jnp.array(self.truth)), y)

    @functools.partial(jax.jit, static_argnums=0)
    def smooth(self, y):
        system = self.system(self.truth)
        states = ssm.unscented_kalman_smoother(system, y[:, None], ssm.UKFHyperParams())
        return system.emission_function(states.smoothed_means[:, 0])


@dataclasses.dataclass(frozen=True)
class DynamaxWell(Dynamax):
    """A double well, in Euler sub-steps. Without them, a coarse step makes the filter diverge."""

    substeps: int = 1

    def system(self, values):
        (a, b, sigma), step = values, self.dt / self.substeps

        def flow(x):
            for _ in range(self.substeps):
                x = x + step * (a * x - b * x**3)
            return x

        # dynamax takes a state-independent variance: that of the flow linearised in a well.
        decay = (1 - 2 * a * step) ** 2
        variance = sigma**2 * step * sum(decay**k for k in range(self.substeps))
        return self._scalar_system(0.0, 1.0, flow, variance)


class DynamaxGompertz(Dynamax):
    """Gompertz growth, whose logarithm is linear; only the observation is not."""

    def system(self, values):
        rate, size, sigma = values
        mean, variance = jnp.log(size) - sigma**2 / (2 * rate), sigma**2 / (2 * rate)
        slope = jnp.exp(-rate * self.dt)
        return self._scalar_system(
            mean, variance, lambda x: mean + slope * (x - mean), variance * (1 - slope**2), jnp.exp
        )


class Pymle(Peer):
    """Exact maximum likelihood for the CIR model, without noise. It gives no standard errors."""

    name = "pymle"

    def fit(self, ys):
        bounds, start = [(0.01, 5.0)] * 3, _START * np.array(self.truth)
        with contextlib.redirect_stdout(io.StringIO()):
            estimators = [AnalyticalMLE(y, bounds, self.dt, ExactDensity(CIR())) for y in ys]
            return np.array([estimator.estimate_params(start).params for estimator in estimators])


def _lbfgs(loss, z, tolerance=1e-4, max_steps=60):
    """The loop of optax's documentation, stopped well inside one standard error."""
    solver = optax.lbfgs()
    value_and_grad = optax.value_and_grad_from_state(loss)

    def step(carry):
        z, state = carry
        value, grad = value_and_grad(z, state=state)
        update, state = solver.update(grad, state, z, value=value, grad=grad, value_fn=loss)
        return optax.apply_updates(z, update), state

    def unfinished(carry):
        count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
        return (count == 0) | ((count < max_steps) & (optax.tree.norm(grad) > tolerance))

    return jax.lax.while_loop(unfinished, step, (z, solver.init(z)))[0]
