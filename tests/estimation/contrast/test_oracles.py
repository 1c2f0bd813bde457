"""The contrast against formulas and simulations that share no code with it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxdiff as jd
from jaxdiff.estimation.contrast.spectrum import deconvolve, empirical_moments, spectrum_of
from jaxdiff.estimation.contrast.tuning import Nodes, Resolution
from jaxdiff.estimation.plan import make_plan
from jaxdiff.numerics.batching import broadcast, take
from jaxdiff.numerics.optimise import ONE
from jaxdiff.series import as_series

from ...conftest import quickly_jitted

MODEL, TAU = jd.OrnsteinUhlenbeck(0.7, 0.0, 0.08**0.5), 0.008**0.5
OPTIONS = {"dt": 1.0, "noise": jd.Gaussian(TAU), "fixed": {"mean": 0.0}}


@pytest.fixture(scope="module")
def y():
    return np.asarray(jd.simulate(MODEL, jd.Gaussian(TAU), key=jax.random.key(0), n=2000, dt=1.0).y)


def closed_form_terms(parameters, y, h):
    rate, sigma = parameters
    a = np.exp(-rate)
    g = sigma**2 * (1 - a**2) / (2 * rate)
    kernel = stats.norm(scale=np.sqrt(g + 2 * h**2 - TAU**2 * (1 + a**2)))
    return 1 / (2 * np.sqrt(np.pi * (g + h**2))) - 2 * kernel.pdf(y[1:] - a * y[:-1])


def derivatives(function, at, step=1e-4):
    return np.array([(function(at + e) - function(at - e)) / (2 * step) for e in step * np.eye(2)])


@pytest.mark.parametrize("h", [0.0, 0.3])
def test_estimates_and_covariance_match_the_closed_form(y, h):
    method = jd.Contrast(jd.Exact(), lags=1, bandwidth=h, window=(-np.inf, np.inf))
    fit = jd.fit(
        jd.OrnsteinUhlenbeck,
        y,
        method=jd.Contrast.paper(jd.Exact()) if h == 0 else method,
        **OPTIONS,
    )

    def scores(parameters):
        return derivatives(lambda p: closed_form_terms(p, y, h), parameters)

    root = optimize.fsolve(lambda p: scores(p).mean(1), [0.7, 0.28])
    np.testing.assert_allclose(fit.estimate, root, rtol=2e-4)

    bread, s = np.linalg.inv(derivatives(lambda p: scores(p).sum(1), root)), scores(root)
    neighbours = s[:, 1:] @ s[:, :-1].T
    cov = bread @ (s @ s.T + neighbours + neighbours.T) @ bread
    np.testing.assert_allclose(np.diag(fit.cov) ** 0.5, np.diag(cov) ** 0.5, rtol=0.12)


def test_the_papers_contrast_says_when_it_does_not_exist():
    y = jd.simulate(MODEL, jd.Gaussian(TAU), key=jax.random.key(0), n=2000, dt=1 / 12).y
    with pytest.raises(ValueError, match=r"does not exist.*Use Contrast\(\)"):
        jd.fit(
            jd.OrnsteinUhlenbeck,
            y,
            method=jd.Contrast.paper(jd.Exact()),
            **OPTIONS | {"dt": 1 / 12},
        )


@pytest.mark.parametrize(
    "noise",
    [jd.Gaussian(2.2), jd.Laplace(2.2), jd.Uniform(2.2), jd.StudentT(2.2, 6.0), jd.LogChiSquare()],
)
def test_deconvolved_band_limited_functions_are_unbiased(noise):
    """The paper's Lemma 3.1: given the states, noisy pairs estimate h(X_i, X_i+1) and h(X_i)."""
    states, period = np.tile([3.0, 5.0], 2**17), 100.0
    x = period * (np.arange(13) / 13 - 0.5)
    nodes = Nodes(
        lags=jnp.array([1]),
        times=jnp.ones(1),
        x=x,
        spacing=jnp.array([0.2]),
        weights=None,
        longest=jnp.array([np.inf]),
        span=None,
        cutoff=1e-8,
        resolution=Resolution(6, 2, 0),
    )
    series = as_series(states + noise.sample(jax.random.key(0), states.shape), dt=1.0)
    mass, joint = eqx.filter_jit(
        lambda series: deconvolve(
            spectrum_of(empirical_moments(series, nodes), nodes), nodes, noise
        )
    )(series)

    def wave(x):
        return np.exp(2j * np.pi * 6 * x / period)

    v = np.array([0.1, 0.3])[:, None]
    expected = (wave(states[:-1]) * np.exp(1j * v * np.diff(states))).mean(1)
    np.testing.assert_allclose(joint[0] @ wave(x), expected, atol=0.01)
    np.testing.assert_allclose(mass[0] @ wave(x), wave(states).mean(), atol=0.01)


def test_gradient_matches_finite_differences():
    model, noise = jd.CIR(1.0, 1.0, 0.5), jd.Gaussian(0.1)
    y = jd.simulate(model, noise, key=jax.random.key(0), n=500, dt=0.25).y
    loss = jd.objective(jd.CIR, y, dt=0.25, noise=noise, method=jd.Contrast())
    z = np.array([0.2, -0.1, 0.1])
    differences = [(loss(z + e) - loss(z - e)) / 2e-4 for e in 1e-4 * np.eye(3)]
    np.testing.assert_allclose(quickly_jitted(jax.grad(loss))(z), differences, rtol=1e-4)


def test_a_fit_is_differentiable_in_the_data(y):
    def estimate(y):
        return jd.fit(jd.OrnsteinUhlenbeck, y, method=jd.Contrast(jd.Euler()), **OPTIONS).estimate

    push = np.random.default_rng(0).normal(size=len(y))
    differences = (estimate(y + 1e-5 * push) - estimate(y - 1e-5 * push)) / 2e-5
    np.testing.assert_allclose(
        quickly_jitted(jax.jacrev(estimate))(y) @ push, differences, rtol=5e-3
    )


def test_the_grid_covers_a_heavy_tail_but_not_an_outlier():
    model, noise = jd.ThreeHalves(4.0, 0.5, 0.8), jd.Gaussian(0.02)
    y = np.array(jd.simulate(model, noise, key=jax.random.key(0), n=50_000, dt=0.2).y)

    def nodes(y):
        plan, series = make_plan(model, as_series(y, dt=0.2), noise, jd.Contrast())
        criterion = plan.criterion(broadcast(series, 1))
        placed = criterion.placed(plan.method.resolutions[0], criterion.problem.start, ONE)
        return take(placed.reading.nodes, 0)

    clean = nodes(y)
    assert clean.span[1] == y.max() > 1.1 * clean.x[-1]
    assert nodes(np.append(y[1:], 1e4)).span[1] < 100
