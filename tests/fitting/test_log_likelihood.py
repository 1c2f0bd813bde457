import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxdiff as jd

from ..conftest import quickly_jitted
from ..filters.helpers import UserCIR, cir_path

Y = np.array([0.1, 0.5, 0.3, -0.2, 0.4])
STATIONARY = jd.Likelihood(initial="stationary")


def dense(rate, sigma, y=Y):
    lags = np.abs(np.subtract.outer(*[np.arange(len(y))] * 2))
    cov = sigma**2 / (2 * rate) * np.exp(-rate * lags) + 0.04 * np.eye(len(y))
    return stats.multivariate_normal(cov=cov).logpdf(y)


def linear(values, method=STATIONARY):
    model = jd.OrnsteinUhlenbeck(values[0], 0.0, values[1])
    return jd.log_likelihood(model, Y, dt=1.0, noise=jd.Gaussian(0.2), method=method)


def test_a_linear_model_at_any_scale_eagerly_and_traced():
    values = np.array([[1.0, 1e-12], [0.3, 0.5], [1.0, 1e12]])
    expected = [dense(*row) for row in values]
    assert [linear(row) for row in values] == pytest.approx(expected, abs=1e-6)
    assert np.array(jax.jit(jax.vmap(linear))(values)) == pytest.approx(expected, abs=1e-6)
    slopes = [(dense(*values[1] + h) - dense(*values[1] - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert np.array(jax.jit(jax.grad(linear))(values[1])) == pytest.approx(slopes, rel=1e-5)


def test_the_first_state_is_flat_unless_the_method_says_otherwise():
    slope, lags = np.exp(-0.3), np.arange(5)
    # The limit of a start with an ever wider normal law, given the first observation.
    cov = 0.25 / 0.6 * (slope ** np.abs(lags - lags[:, None]) - slope ** (lags + lags[:, None]))
    cov += 1e6 * slope ** (lags + lags[:, None]) + 0.04 * np.eye(5)
    expected = stats.multivariate_normal(cov=cov).logpdf(Y) - stats.norm(
        0, cov[0, 0] ** 0.5
    ).logpdf(Y[0])
    assert linear([0.3, 0.5], None) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("model", "error"), [(UserCIR, 0.005), (jd.CIR, 1e-8)])
def test_a_nonlinear_model_has_its_value_and_gradient_under_jit(model, error):
    x = cir_path(1.2, 0.5, 200, np.random.default_rng(0))

    def exact(rate, mean, sigma):
        scale = -(sigma**2) * np.expm1(-0.5 * rate) / (4 * rate)
        centre = x[:-1] * np.exp(-0.5 * rate) / scale
        return stats.ncx2.logpdf(x[1:], 4 * rate * mean / sigma**2, centre, scale=scale).sum()

    def found(values):
        return jd.log_likelihood(model(*values), x, dt=0.5, noise=None)

    values = np.array([0.9, 1.1, 1.3])
    traced = quickly_jitted(jax.value_and_grad(found))
    value, gradient = traced(values)
    assert [value, found(values)] == pytest.approx([exact(*values)] * 2, abs=error)
    slopes = [(exact(*values + h) - exact(*values - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    assert np.array(gradient) == pytest.approx(slopes, abs=0.02)
    assert jnp.isnan(traced(values * [1, 1, -1])[0])
    assert jd.log_likelihood(model(*values), -x, dt=0.5, noise=None) == -np.inf


@pytest.mark.parametrize("sd", [0.25, 1e-3])
def test_a_fits_method_gives_its_loglik(sd):
    y = jd.simulate(
        jd.DoubleWell(1.0, 1.0, 0.7), jd.Gaussian(sd), key=jax.random.key(1), n=500, dt=0.25
    ).y
    fit = jd.fit(jd.DoubleWell, y, dt=0.25)
    found = jd.log_likelihood(fit.model, y, dt=0.25, noise=fit.noise, method=fit.method)
    assert found == pytest.approx(fit.loglik, abs=1e-4)


def test_what_is_missing_is_named():
    model = jd.OrnsteinUhlenbeck(1.0, 0.0, 1.0)
    with pytest.raises(ValueError, match=r"Gaussian\(sd=0.1\)"):
        jd.log_likelihood(model, Y, dt=1.0)
    with pytest.raises(TypeError, match="instance"):
        jd.log_likelihood(jd.CIR, Y, dt=1.0, noise=None)
    with pytest.raises(TypeError, match="Likelihood"):
        jd.log_likelihood(model, Y, dt=1.0, noise=None, method=jd.Contrast())
