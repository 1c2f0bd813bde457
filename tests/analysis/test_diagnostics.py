"""Each kind of wrong model gets its own message, and true ones rarely get any."""

import jax
import numpy as np
import pytest
from scipy import signal

import jaxdiff as jd


def findings(y, **options):
    checks = jd.fit(jd.OrnsteinUhlenbeck, y, **options or {"dt": 1 / 12}).diagnostics()
    return checks.finding[checks.doubtful]


def test_true_models_are_rarely_doubted(simulated):
    doubted = [len(findings(simulated(seed))) > 0 for seed in range(60)]
    assert sum(doubted) <= 3  # at one in a hundred, more has a chance of 0.3%


def test_ignored_noise(blind):
    found = blind.diagnostics().finding
    assert "noise=Gaussian()" in found["white"]
    assert "noise=Gaussian()" in found["thinning"]
    assert "Doubts" in str(blind.summary())


def test_correlated_noise(simulated):
    white = np.random.default_rng(0).normal(0, 0.3, 2000)
    found = findings(
        simulated(1, rate=0.05, sigma=0.3, sd=1e-6) + signal.lfilter([1], [1, -0.6], white)
    )
    assert "correlated" in found["white"]
    assert "thin the series" in found["thinning"]


def test_clock_time_for_a_series_that_moves_by_ticks(simulated):
    times = np.cumsum(np.random.default_rng(0).exponential(1 / 12, 2000))
    assert "passing dt" in findings(simulated(2, sd=0.05), times=times)["size by gap"]
    assert "size by gap" not in findings(simulated(2, sd=0.05, times=times), times=times)


def test_a_drift_of_the_wrong_shape():
    wells, noise = jd.DoubleWell(a=1.0, b=1.0, sigma=0.7), jd.Gaussian(sd=0.1)
    y = jd.simulate(wells, noise, n=2000, dt=0.25, key=jax.random.key(0)).y
    assert "another drift" in findings(y)["mean by level"]


def test_a_contrast_on_a_grid_with_gaps_is_checked(simulated):
    weekdays = np.flatnonzero(np.arange(2000) % 7 < 5)
    options = {"times": weekdays / 12, "noise": jd.Gaussian(sd=0.25), "method": jd.Contrast()}
    checks = jd.fit(jd.OrnsteinUhlenbeck, simulated(8)[weekdays], **options).diagnostics()
    assert not checks.doubtful[["size by gap", "white", "thinning"]].any()


def test_volatility_that_depends_on_the_level(simulated):
    assert "logarithm" in findings(np.exp(simulated(3, sigma=0.5, sd=0.1)))["size by level"]


def test_volatility_that_changes_in_time(simulated):
    y = simulated(4, mean=0.0) * np.repeat([1, 2, 1, 2], 500)
    assert "spells" in findings(y)["size in time"]


def test_an_outlier_is_located(simulated):
    y = simulated(5)
    y[1234] += 4
    assert "row 1,234" in findings(y)["tails"]


def test_a_variance_given_as_the_noise_level(simulated):
    noise = jd.Gaussian(sd=0.5**2)
    assert "white" in findings(simulated(6, sd=0.5), dt=1 / 12, noise=noise, method=jd.Contrast())


@pytest.mark.filterwarnings("ignore::jaxdiff.ConvergenceWarning")
def test_a_short_series_is_not_said_to_pass(simulated):
    y = simulated(7)
    y[15:] = np.nan
    assert "Checks passed" not in str(jd.fit(jd.OrnsteinUhlenbeck, y, dt=1 / 12).summary())
