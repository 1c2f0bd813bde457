"""Other libraries' estimators for the same workloads, each used as its documentation advises.

Every function takes a batch of series and returns estimates with their standard errors, in
jaxdiff's parameters and order. `noise_sd=None` estimates the noise level, which then comes last.
"""

import functools
import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from dynamax.nonlinear_gaussian_ssm import ParamsNLGSSM, UKFHyperParams, unscented_kalman_filter
from numpy.typing import ArrayLike
from statsmodels.tsa.statespace.sarimax import SARIMAX

jax.config.update("jax_enable_x64", True)


class Estimates(NamedTuple):
    """One row for each series, one column for each parameter."""

    estimate: np.ndarray
    std_err: np.ndarray


def statsmodels_ou(ys: ArrayLike, *, dt: float, noise_sd: float | None) -> Estimates:
    """Fit the rate and sigma of a zero-mean Ornstein–Uhlenbeck model as a noisy AR(1)."""
    fits = [_sarimax(y, dt, noise_sd) for y in np.asarray(ys)]
    return Estimates(*map(np.array, zip(*fits, strict=True)))


def _sarimax(y: np.ndarray, dt: float, noise_sd: float | None) -> tuple[np.ndarray, np.ndarray]:
    model = SARIMAX(y, order=(1, 0, 0), measurement_error=True)
    known = {} if noise_sd is None else {"var.measurement_error": noise_sd**2}
    with model.fix_params(known), warnings.catch_warnings(action="ignore"):
        result = model.fit(disp=False)
    slope, noise_variance, step_variance = result.params

    rate = -np.log(slope) / dt
    sigma = np.sqrt(2 * rate * step_variance / (1 - slope**2))
    sd = np.sqrt(noise_variance)
    d_rate = -1 / (slope * dt)
    jacobian = np.array(
        [
            [d_rate, 0, 0],
            [sigma * (d_rate / (2 * rate) + slope / (1 - slope**2)), 0, sigma / 2 / step_variance],
            [0, 1 / (2 * sd), 0],
        ]
    )
    # statsmodels marks the covariance of a fixed parameter with NaN.
    variance = np.diag(jacobian @ np.nan_to_num(result.cov_params()) @ jacobian.T)
    free = 3 - len(known)
    return np.array([rate, sigma, sd])[:free], np.sqrt(variance)[:free]


def dynamax_well(
    ys: ArrayLike,
    *,
    dt: float,
    noise_sd: float | None,
    substeps: int = 1,
    start: tuple[float, ...] = (0.8, 0.8, 0.6, 0.3),
    batch_size: int = 32,
) -> Estimates:
    """Fit a double well's a, b and sigma by the unscented filter's likelihood.

    The filter is jitted and vmapped, maximised by `optax.lbfgs`, and differentiated twice for the
    standard errors. Over `substeps` Euler steps it carries the mean, and the variance that the
    linearised flow adds; a coarse step makes the filter diverge without them.
    """
    log_start = jnp.log(jnp.array(start if noise_sd is None else start[:3]))
    fits = _unscented_fits(jnp.asarray(ys), log_start, dt, noise_sd, substeps, batch_size)
    return Estimates(*map(np.asarray, fits))


@functools.partial(jax.jit, static_argnames=("substeps", "batch_size"))
def _unscented_fits(
    ys: jax.Array,
    log_start: jax.Array,
    dt: float,
    noise_sd: float | None,
    substeps: int,
    batch_size: int,
) -> tuple[jax.Array, jax.Array]:
    def fit(y: jax.Array) -> tuple[jax.Array, jax.Array]:
        def loss(z: jax.Array) -> jax.Array:
            return -_unscented_loglik(jnp.exp(z), y, dt, noise_sd, substeps) / y.size

        z = _minimise(loss, log_start)
        cov = jnp.linalg.inv(jax.hessian(loss)(z) * y.size)
        return jnp.exp(z), jnp.exp(z) * jnp.sqrt(jnp.diag(cov))

    return jax.lax.map(fit, ys, batch_size=batch_size)


def _unscented_loglik(
    theta: jax.Array, y: jax.Array, dt: float, noise_sd: float | None, substeps: int
) -> jax.Array:
    a, b, sigma = theta[:3]
    sd = theta[3] if noise_sd is None else noise_sd
    step = dt / substeps

    def flow(x: jax.Array) -> jax.Array:
        for _ in range(substeps):
            x = x + step * (a * x - b * x**3)
        return x

    # dynamax takes a state-independent variance: that of the flow linearised in a well.
    decay = (1 - 2 * a * step) ** 2
    variance = sigma**2 * step * sum(decay**k for k in range(substeps))
    params = ParamsNLGSSM(
        initial_mean=jnp.zeros(1),
        initial_covariance=jnp.var(y) * jnp.eye(1),
        dynamics_function=flow,
        dynamics_covariance=variance * jnp.eye(1),
        emission_function=lambda x: x,
        emission_covariance=sd**2 * jnp.eye(1),
    )
    filtered = unscented_kalman_filter(params, y[:, None], UKFHyperParams(), output_fields=[])
    return filtered.marginal_loglik


def _minimise(loss, z: jax.Array, tolerance: float = 1e-4, max_steps: int = 60) -> jax.Array:
    """The L-BFGS loop of optax's documentation, stopped well inside one standard error."""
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
