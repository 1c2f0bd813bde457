"""The bootstrap of a likelihood fit draws its series as the likelihood has them."""

import jax
import numpy as np
import pytest

import jaxdiff as jd

OU, DT, KEY = jd.OrnsteinUhlenbeck, 1 / 12, jax.random.key(0)


def assert_agrees(fit, stationary):
    resampled = jd.bootstrap(fit, key=KEY, replications=192)
    assert resampled.fits.converged.all()
    assert (resampled.fits.count == fit.count).all()
    assert fit.method.found.stationary == stationary
    assert np.mean(resampled.fits.method.found.stationary == stationary) > 0.9
    for name, error in fit.std_err.items():
        assert resampled.std_err[name] == pytest.approx(error, rel=0.25)
        assert abs(resampled.bias[name]) < 0.6 * error
        np.testing.assert_allclose(resampled.conf_int()[name], fit.conf_int()[name], atol=error)


def test_a_stationary_start(fit):
    assert_agrees(fit, stationary=True)


def test_a_flat_start_keeps_the_information_in_the_descent(fit, simulated):
    y = simulated(0) + 40 * np.exp(-DT * np.arange(2000))
    found = jd.fit(OU, y, dt=DT)
    assert found.std_err["rate"] < fit.std_err["rate"] / 3
    assert_agrees(found, stationary=False)


@pytest.mark.parametrize("height", [0.0, 20.0], ids=["stationary", "flat"])
def test_pooled_paths_start_afresh(simulated, height):
    starts = height * np.linspace(-1, 1, 40)[:, None]
    ys = np.array([simulated(seed)[:50] for seed in range(40)])
    ys += starts * np.exp(-DT * np.arange(50))
    ys[3, :2] = ys[5, 20:] = np.nan
    assert_agrees(jd.fit(OU, list(ys), dt=DT), stationary=not height)
