"""The building blocks, each against something independent."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import interpolate, signal, stats

from jaxdiff.nonparametric import blocks, cumulants, quasi_likelihood
from jaxdiff.nonparametric.axis import Axis
from jaxdiff.nonparametric.filtering import Dynamics, MomentFilter
from jaxdiff.nonparametric.width import choose_size
from jaxdiff.numerics.splines import bspline_basis, refinement
from jaxdiff.series import as_series


@pytest.mark.parametrize("degree", range(4))
def test_splines_match_scipy_and_are_nested(degree):
    u = np.linspace(0, 1, 50)
    basis = jax.jit(bspline_basis, static_argnums=(1, 2))
    knots = np.arange(-degree, 4 + degree + 1) / 4
    expected = interpolate.BSpline.design_matrix(u, knots, degree).toarray()
    np.testing.assert_allclose(basis(u, 4, degree), expected, atol=1e-14)
    np.testing.assert_allclose(
        np.array(basis(u, 8, degree)) @ refinement(4, degree), expected, atol=1e-14
    )


def test_step_cumulants_match_the_noncentral_chi_square():
    rate, mean, sigma, step = 1.0, 1.0, 0.5, 0.25
    x = np.linspace(0.02, 2.2, 200) ** 2
    table = jax.jit(cumulants.step_cumulants, static_argnums=5)(
        x, rate * (mean - x), sigma**2 * x, step, len(cumulants.HORIZONS), 4
    )
    inner = (x > 0.4) & (x < 2)
    for horizon in (7, 11, 15):
        t = cumulants.HORIZONS[horizon] * step
        scale = sigma**2 * (1 - np.exp(-rate * t)) / (4 * rate)
        law = stats.ncx2(4 * rate * mean / sigma**2, x * np.exp(-rate * t) / scale, scale=scale)
        m, v, skewness, kurtosis = law.stats("mvsk")
        expected = np.stack([m - x, v, skewness * v**1.5, kurtosis * v**2], axis=-1) / t
        np.testing.assert_allclose(np.array(table)[horizon, inner], expected[inner], rtol=0.02)


def test_blocks_end_with_paths_and_long_gaps_and_keep_ties_together():
    times = [np.array([0, 1, 2, 2, 3, 4, 50, 51.0]), np.array([0, 1, 2.0])]
    ys = [np.array([1, 2, 3, 4, np.nan, 6, 7, 8.0]), np.array([10, 20, 30.0])]

    @jax.jit
    def rows(series):
        averaged = blocks.average(blocks.observed(series), jnp.int32(3))
        return averaged.total, averaged.take(jnp.arange(5))

    total, block = rows(as_series(ys, times=times))
    assert total == 5
    np.testing.assert_allclose(block.value, [16 / 5, 7, 8, 15, 30])
    np.testing.assert_allclose(block.gap, [np.inf, 48, 1, np.inf, 1.5])
    # Half the mean distance between two of the times 0 and 1, drawn with replacement.
    np.testing.assert_allclose(block.blur[1:4], [0, 0, 0.25])


def test_block_size_follows_the_noise():
    rng = np.random.default_rng(0)
    choose = jax.jit(lambda series: choose_size(blocks.observed(series)))
    walk, white = np.cumsum(rng.normal(size=60_000)), rng.normal(size=60_000)

    def size(y):
        return int(choose(as_series(y, dt=1.0)))

    assert size(walk) == 1
    assert 14 <= size(walk + 40 * white) <= 26
    # Averaging past the relaxation time would erase a state that the noise swamps.
    assert size(signal.lfilter([1], [1, -0.5], rng.normal(size=60_000)) + 3 * white) == 1
    spectrum = np.fft.rfft(white)
    flicker = np.fft.irfft(spectrum / np.arange(1, len(spectrum) + 1) ** 0.35)
    assert size(walk / 100 + flicker / flicker.std()) >= 4


@pytest.mark.parametrize("size", [1, 4])
def test_quasi_likelihood_is_exact_for_block_means_of_brownian_motion(size):
    n, dt, drift, variance, noise = 256, 0.1, 0.3, 2.0, 0.25
    rng = np.random.default_rng(1)
    y = np.cumsum(rng.normal(drift * dt, (variance * dt) ** 0.5, n)) + rng.normal(0, 0.5, n)
    nodes, flat = np.linspace(-1e3, 1e3, 9), 1e3

    def exact(drift, variance, noise):
        t = dt * np.arange(n)
        means = np.kron(np.eye(n // size), np.full(size, 1 / size))
        changes = np.diff(means, axis=0)
        covariance = variance * np.minimum.outer(t, t) + noise * np.eye(n)
        law = stats.multivariate_normal(drift * changes @ t, changes @ covariance @ changes.T)
        return law.logpdf(changes @ y) + len(changes) * np.log(2 * np.pi) / 2

    shape = (len(cumulants.HORIZONS), len(nodes))
    dynamics = Dynamics(np.broadcast_to([drift, variance, 0, 0], (*shape, 4)), np.array(noise))
    jacobian = Dynamics(np.broadcast_to(np.eye(3)[:2], (*shape, 2, 3)), np.eye(3)[2])
    axis = Axis(*np.array([-1e3, 1e3, 0, 1e6]))
    filter_ = MomentFilter(axis, nodes, np.array(dt * size), np.array([0, flat, 0, 0]))
    found = _scores(filter_, as_series(y, dt=dt), np.int32(size), dynamics, jacobian)

    theta = np.array([drift, variance, noise])
    gradient = [(exact(*theta + h) - exact(*theta - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    assert found.loglik == pytest.approx(exact(*theta), abs=0.1)
    np.testing.assert_allclose(found.score, gradient, rtol=0.02, atol=0.1)


@jax.jit
def _scores(filter_, series, size, dynamics, jacobian):
    averaged = blocks.average(blocks.observed(series), size)
    return quasi_likelihood.filter_scores(filter_, averaged, dynamics, jacobian)
