"""Fits by the likelihood, and what follows from them, through the public interface."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

import jaxdiff as jd

from ..conftest import quickly_jitted
from ..filters import fine_grid
from ..filters.helpers import UserCIR, UserOU, cir_path, ou_path

ROWS = 100
TIMES = np.arange(float(ROWS))


def ou_loglik(y, rate, sigma, sd):
    cov = sigma**2 / (2 * rate) * np.exp(-rate * np.abs(TIMES - TIMES[:, None]))
    factor = np.linalg.cholesky(cov + sd**2 * np.eye(ROWS))
    return stats.norm.logpdf(np.linalg.solve(factor, y)).sum() - np.log(np.diag(factor)).sum()


def highest(loglik, *starts):
    """The best of a general-purpose optimiser's maxima over positive parameters."""
    found = [optimize.minimize(lambda z: -loglik(*np.exp(z)), np.log(start)) for start in starts]
    return -min(result.fun for result in found)


def noisy_ou(seed, sd, rate=0.2):
    rng = np.random.default_rng(seed)
    return ou_path(rate, 1.0, TIMES, rng) + sd * rng.standard_normal(ROWS)


def fit_ou(y, **options):
    return jd.fit(jd.OrnsteinUhlenbeck, y, dt=1.0, fixed={"mean": 0.0}, **options)


def test_nile_matches_durbin_and_koopman_and_statsmodels():
    y = sm.datasets.nile.load_pandas().data.volume.to_numpy()
    fit = jd.fit(jd.BrownianMotion, y, dt=1.0, fixed={"mu": 0.0}, cov="hessian")
    assert fit.estimate**2 == pytest.approx([1469.1, 15099], rel=3e-4)

    peer = sm.tsa.UnobservedComponents(y, "llevel", use_exact_diffuse=True)
    peer = peer.smooth(fit.estimate[::-1] ** 2, cov_type="approx")
    assert 2 * fit.estimate * np.sqrt(np.diag(fit.cov)) == pytest.approx(peer.bse[::-1], rel=2e-3)
    assert fit.smooth()["mean"].to_numpy() == pytest.approx(peer.smoothed_state[0])
    assert fit.smooth()["sd"].to_numpy() ** 2 == pytest.approx(peer.smoothed_state_cov[0, 0])
    assert fit.filter()["mean"].to_numpy() == pytest.approx(peer.filtered_state[0])
    errors = peer.standardized_forecasts_error[0, 1:]
    assert fit.residuals().dropna().to_numpy() == pytest.approx(errors)
    ahead = fit.forecast(5, observed=True)[["low", "high"]].to_numpy()
    assert ahead == pytest.approx(peer.get_forecast(5).conf_int())


def test_short_series_reach_their_highest_maximum():
    statuses = set()
    for seed in range(12):
        y = noisy_ou(seed, 0.8, rate=0.5)
        fit = fit_ou(y, method=jd.Likelihood(initial="stationary"))
        best = highest(lambda *values, y=y: ou_loglik(y, *values), [1, 1.5, 0.05], [0.1, 0.3, 1])
        assert fit.loglik > best - 2e-3
        statuses.add(fit.status)
    assert {jd.Status.NOISE_AT_ZERO, jd.Status.WEAK_NOISE} <= statuses


def test_noise_at_zero_has_a_one_sided_interval():
    fits = [fit_ou(noisy_ou(seed, 0.0)) for seed in range(60)]
    at_edge = [fit for fit in fits if fit.status == jd.Status.NOISE_AT_ZERO]
    assert all(fit.converged for fit in fits)
    assert 20 <= len(at_edge) <= 45
    for fit in at_edge:
        low, high = fit.conf_int()["noise.sd"]
        assert fit.params["noise.sd"] == low == 0
        assert 0.2 < high < 1
    assert at_edge[0].noise_test() == (0.0, 1.0)
    assert at_edge[0].profile_interval("noise.sd")[0] == 0


def test_the_noise_test_is_the_ratio_of_like_likelihoods_in_any_units():
    y = noisy_ou(0, 1.0)
    fit = fit_ou(y)
    null = highest(lambda rate, sigma: ou_loglik(y, rate, sigma, 0.0), [0.5, 1.0])
    statistic, p_value = fit.noise_test()
    assert statistic == pytest.approx(2 * (fit.loglik - null), abs=1e-4)
    assert p_value == pytest.approx(stats.norm.sf(np.sqrt(statistic)))
    assert fit_ou(1e-9 * y).noise_test().statistic == pytest.approx(statistic, abs=1e-4)


def test_profile_intervals_end_where_the_likelihood_has_fallen_enough():
    y = noisy_ou(0, 1.0)
    fit = fit_ou(y)
    for rate in fit.profile_interval("rate", 0.9):
        best = highest(lambda *rest, r=rate: ou_loglik(y, r, *rest), [1.0, 1.0])
        assert 2 * (fit.loglik - best) == pytest.approx(stats.chi2.ppf(0.9, 1), abs=0.02)


def test_a_path_that_starts_far_from_equilibrium_gets_a_flat_start():
    y = noisy_ou(0, 0.5)
    assert fit_ou(y).method.found.stationary
    assert not fit_ou(y + 20 * np.exp(-0.2 * TIMES)).method.found.stationary


def test_default_intervals_hold_under_heavy_tailed_increments():
    rng, slope = np.random.default_rng(0), np.exp(-0.5)
    ys = rng.laplace(0, np.sqrt((1 - slope**2) / 2), (320, 1000))
    for row in range(1, 1000):
        ys[:, row] += slope * ys[:, row - 1]
    fits = jd.fit_each(jd.OrnsteinUhlenbeck, ys, dt=1.0, noise=None, fixed={"mean": 0, "rate": 0.5})
    low, high = fits.conf_int()["sigma"]
    assert 0.92 < np.mean((low < 1) & (high > 1)) < 0.98
    # A Laplace law's kurtosis of 6 widens them by √2.5 over the Hessian's.
    assert fits.std_err["sigma"].mean() == pytest.approx(np.sqrt(2.5 / 2000), rel=0.05)


def test_parameters_that_the_data_cannot_separate_are_named():
    class Redundant(jd.OrnsteinUhlenbeck):
        gain: float = jd.positive()

        def volatility(self, x):
            return self.gain * self.sigma

        def transition_law(self, x0, dt):
            plain = jd.OrnsteinUhlenbeck(self.rate, self.mean, self.gain * self.sigma)
            return plain.transition_law(x0, dt)

    with pytest.warns(jd.ConvergenceWarning, match="sigma, gain"):
        jd.fit(Redundant(0.3, 0.0, 1.0, 2.0), noisy_ou(0, 0.0), dt=1.0, noise=None)


def test_a_rate_at_the_end_of_its_range_keeps_an_honest_error():
    rng = np.random.default_rng(0)
    y = 20 + 0.1 * TIMES + np.cumsum(rng.standard_normal(ROWS))
    fit = fit_ou(y, noise=None, cov="hessian")
    assert fit.converged and fit.params["rate"] < 1e-5
    # The information about an autoregression's slope, whatever its value.
    least = fit.params["sigma"] / np.sqrt(np.sum(y[:-1] ** 2))
    assert fit.std_err["rate"] == pytest.approx(least, rel=0.1)


@pytest.fixture(scope="module")
def well():
    path = jd.simulate(
        jd.DoubleWell(1.0, 1.0, 0.7), jd.Gaussian(0.25), key=jax.random.key(0), n=500, dt=0.25
    )
    return np.asarray(path.y), jd.fit(jd.DoubleWell, path.y, dt=0.25, cov="hessian")


def well_reference(y, a, b, sigma, sd):
    chain = fine_grid.line_chain(lambda x: a * x - b * x**3, sigma, -3, 3, cells=1500, knots=150)
    return fine_grid.run(chain, y, 0.25, "Gaussian", sd)


def test_a_nonlinear_fit_is_the_maximum_and_has_its_curvature(well):
    y, fit = well
    peak = well_reference(y, *fit.estimate).loglik
    assert fit.loglik == pytest.approx(peak, abs=5e-3)
    for direction in 0.1 * np.linalg.cholesky(fit.cov).T:
        up, down = (well_reference(y, *(fit.estimate + s * direction)).loglik for s in (1, -1))
        assert abs(up - down) / 0.2 < 0.02
        assert (2 * peak - up - down) / 0.01 == pytest.approx(1, abs=0.02)


def test_a_nonlinear_fit_filters_and_forecasts(well):
    y, fit = well
    expected = well_reference(np.append(y, [np.nan] * 4), *fit.estimate)
    assert fit.filter()["mean"].to_numpy() == pytest.approx(expected.mean[:-4], abs=1e-3)
    assert fit.residuals().to_numpy()[1:] == pytest.approx(expected.residuals[1:-4], abs=2e-3)
    assert fit.forecast(4)["mean"].to_numpy() == pytest.approx(expected.mean[-4:], abs=0.015)
    assert fit.forecast(4)["sd"].to_numpy() == pytest.approx(expected.sd[-4:], rel=0.03)


def test_the_loss_has_two_derivatives_by_autodiff(well):
    y, fit = well
    loss = jd.objective(jd.DoubleWell, y, dt=0.25, cov="hessian")
    z = fit.space.coordinates(fit.estimate)
    hessian, slopes = quickly_jitted(jax.hessian(loss))(z), np.diag(jax.jacfwd(fit.space.values)(z))
    cov = np.linalg.inv(len(y) * hessian) * np.outer(slopes, slopes)
    assert cov == pytest.approx(fit.cov, rel=2e-3, abs=1e-6)


def test_a_fit_is_differentiable_in_the_data():
    def results(y):
        fit = fit_ou(y, noise=jd.Gaussian(0.5))
        return jnp.stack([*fit.estimate, *fit.std_err.values(), fit.loglik])

    y, push = noisy_ou(0, 0.5), np.random.default_rng(1).standard_normal(ROWS)
    differences = np.asarray(results(y + 1e-2 * push) - results(y - 1e-2 * push)) / 2e-2
    np.testing.assert_allclose(
        quickly_jitted(lambda y: jax.jvp(results, (y,), (push,))[1])(y), differences, rtol=0.02
    )


def test_prices_with_gaps_match_a_kalman_filter_of_their_logarithms():
    rng = np.random.default_rng(2)
    logs = np.cumsum(rng.normal(0.002, 0.02, 500))
    y = 100 * np.exp(logs) + rng.normal(0, 0.02, 500)
    y[rng.random(500) < 0.05] = np.nan
    fit = jd.fit(jd.GeometricBrownianMotion, y, dt=1.0, noise=jd.Gaussian(0.02))
    assert "follow the data" in fit.method.choices["filter"]
    # Noise this faint is additive in the logarithm too.
    linear = jd.fit(jd.BrownianMotion, np.log(y), dt=1.0, y_sd=0.02 / np.nan_to_num(y, nan=1.0))
    assert fit.params["sigma"] == pytest.approx(linear.params["sigma"], rel=1e-4)
    assert fit.std_err["sigma"] == pytest.approx(linear.std_err["sigma"], rel=1e-3)


def test_heavy_tailed_noise_has_its_level_and_its_tails_estimated():
    model, noise = jd.OrnsteinUhlenbeck(1.0, 0.0, 1.0), jd.StudentT(0.5, 4.0)
    y = jd.simulate(model, noise, key=jax.random.key(0), n=1000, dt=0.1).y
    fit = jd.fit(type(model), y, dt=0.1, noise=jd.StudentT(), fixed={"mean": 0.0})
    errors = fit.estimate - np.array([1.0, 1.0, 0.5, 4.0])
    assert fit.status == jd.Status.CONVERGED
    assert (np.abs(errors) < 3 * np.sqrt(np.diag(fit.cov))).all()


def test_each_member_of_a_batch_gets_the_filter_that_it_would_get_alone(well):
    y, fit = well
    ys = [y, np.append(y[:-1], np.nan), np.full(500, np.nan)]
    fits = jd.fit_each(jd.DoubleWell, ys, dt=0.25, cov="hessian")
    assert list(fits.status) == [jd.Status.CONVERGED] * 2 + [jd.Status.TOO_SHORT]
    assert fits.estimate[0] == pytest.approx(fit.estimate, rel=1e-6)
    assert fits[0].method.choices["filter"][:18] == fit.method.choices["filter"][:18]


def test_bad_arguments_are_explained():
    with pytest.raises(ValueError, match="'stationary', 'flat'"):
        jd.Likelihood(initial="diffuse")
    with pytest.raises(TypeError, match="Hermite"):
        jd.Likelihood("euler")
    with pytest.raises(ValueError, match="same time differ"):
        jd.fit(jd.OrnsteinUhlenbeck, noisy_ou(0, 1.0), times=TIMES // 2, noise=None)


def test_a_closed_form_serves_gaps_and_pooled_paths_as_the_filter_does():
    rng = np.random.default_rng(5)
    paths = [cir_path(0.6, 0.3, rows, rng) for rows in (150, 90)]
    paths[0][[0, 40, 41]] = np.nan
    closed, general = (jd.fit(model, paths, dt=0.3, noise=None) for model in (jd.CIR, UserCIR))
    assert closed.method.choices["filter"].startswith("closed-form")
    assert not general.method.choices["filter"].startswith("closed-form")
    assert closed.loglik == pytest.approx(general.loglik, abs=0.01)
    assert closed.estimate == pytest.approx(general.estimate, rel=2e-3)
    assert closed.cov == pytest.approx(general.cov, rel=0.05)
    assert closed.smooth().to_numpy() == pytest.approx(
        general.smooth().to_numpy(), abs=2e-3, nan_ok=True
    )


@pytest.mark.parametrize("model", [jd.OrnsteinUhlenbeck(1.0, 0.0, 1.0), UserOU(1.0, 1.0)])
def test_an_error_bar_of_zero_is_an_exact_value(model):
    rng, t = np.random.default_rng(0), 0.2 * np.arange(100)
    y_sd = np.where(np.arange(100) % 10 == 0, 0.0, 0.3)
    law = stats.multivariate_normal(cov=np.exp(-abs(t - t[:, None])) / 2 + np.diag(y_sd**2))
    y, method = law.rvs(random_state=rng), jd.Likelihood(initial="stationary")
    found = jd.log_likelihood(model, y, dt=0.2, y_sd=y_sd, method=method)
    assert found == pytest.approx(law.logpdf(y), abs=0.005)
