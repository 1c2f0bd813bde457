"""The contrast as users meet it. Tests share models and lengths, and so compiled programs."""

import jax
import numpy as np
import pytest

import jaxdiff as jd
from jaxdiff.study.workloads import WORKLOADS

from ...conftest import quickly_jitted

OU, MONTHLY = WORKLOADS["ou"], WORKLOADS["ou-monthly"]
NOISE = jd.Gaussian(OU.noise_sd)
TRUTH = np.array([OU.model.rate, OU.model.sigma])


def simulate(workload, paths, noise=NOISE):
    return np.array(
        jd.simulate(
            workload.model, noise, key=jax.random.key(0), n=2000, dt=workload.dt, paths=paths
        ).y
    )


def options(**changes):
    return {"dt": 1.0, "noise": NOISE, "fixed": OU.fixed, "method": jd.Contrast()} | changes


def fit(y, **changes):
    return jd.fit(jd.OrnsteinUhlenbeck, y, **options(**changes))


def fit_each(ys, **changes):
    return jd.fit_each(jd.OrnsteinUhlenbeck, ys, **options(**changes))


def assert_honest(fits, truth, bound, ratio):
    errors = fits.estimate - truth
    low, high = np.array(list(fits.conf_int().values())).transpose(1, 2, 0)
    assert fits.converged.all()
    assert (np.abs(errors.mean(0)) < errors.std(0) / 3).all()
    assert (np.sqrt((errors**2).mean(0)) < ratio * np.array(bound)).all()
    assert np.abs(((low <= truth) & (truth <= high)).mean(0) - 0.95).max() < 0.035


@pytest.fixture(scope="module")
def ys():
    return simulate(OU, 640)


@pytest.mark.parametrize("workload", [OU, MONTHLY])
def test_known_noise(workload):
    assert_honest(fit_each(simulate(workload, 640), dt=workload.dt), TRUTH, workload.bound, 1.2)


def test_unknown_noise():
    fits = fit_each(simulate(MONTHLY, 640), dt=MONTHLY.dt, noise=jd.Gaussian())
    assert_honest(fits, np.append(TRUTH, OU.noise_sd), MONTHLY.bound_noise_estimated, 1.3)


def test_absent_or_inseparable_noise_is_never_a_confident_number(ys):
    clean = fit_each(simulate(MONTHLY, 64, None), dt=MONTHLY.dt, noise=jd.Gaussian())
    low, high = clean.conf_int()["noise.sd"]
    assert clean.converged.all()
    assert 16 < np.sum(clean.status == jd.Status.NOISE_AT_ZERO) < 48
    assert np.mean(low == 0) > 0.9
    assert ((high > 0) & (high < 0.04)).all()

    weak = fit_each(ys[:64], noise=jd.Gaussian())
    assert ((weak.status == jd.Status.CONVERGED) == (weak.conf_int()["noise.sd"][0] > 0)).all()
    assert np.sum(weak.status == jd.Status.WEAK_NOISE) > 8


def test_lags_beyond_the_noises_memory_stay_consistent():
    white = np.random.default_rng(0).normal(size=(64, 2001))
    ys = simulate(MONTHLY, 64, None) + OU.noise_sd * (white[:, 1:] + white[:, :-1]) / np.sqrt(2)
    near, far = (
        fit_each(ys, dt=MONTHLY.dt, method=jd.Contrast(lags=(k, 2 * k, 4 * k)))
        .params["sigma"]
        .mean()
        for k in (1, 2)
    )
    assert abs(far - TRUTH[1]) < 0.004 < abs(near - TRUTH[1])


def test_the_resistant_setting_ignores_outliers(ys):
    clean, dirty = ys[:16], ys[:16].copy()
    dirty[:, 50::100] = 2.4
    for resistant, (least, most) in (True, (0, 1)), (False, (1, np.inf)):
        before, after = (
            fit_each(y, method=jd.Contrast(resistant=resistant)) for y in (clean, dirty)
        )
        shifts = np.abs(after.estimate - before.estimate) / before.estimate.std(0)
        assert least < shifts.mean(0).max() < most


def test_a_failed_member_leaves_the_others_alone(ys):
    broken = ys[:5].copy()
    broken[1], broken[2, 7], broken[3, 3:] = 1.0, np.inf, np.nan
    fits = fit_each(broken)
    assert [str(s) for s in fits.status[1:4]] == ["CONSTANT", "NOT_FINITE", "TOO_SHORT"]
    assert fits.steps[1:4].max() == 0
    np.testing.assert_allclose(
        fits.estimate[[0, 4]], [fit(y).estimate for y in ys[[0, 4]]], rtol=1e-6
    )


def test_units_do_not_matter(ys):
    small = fit(1e-9 * ys[0], dt=1e-6, noise=jd.Gaussian(1e-9 * OU.noise_sd))
    np.testing.assert_allclose(small.estimate / [1e6, 1e-6], fit(ys[0]).estimate, rtol=1e-6)


def test_gaps_as_times_or_as_missing_values(ys):
    kept = np.random.default_rng(0).random(2000) < 0.7
    kept[[0, -1]] = True
    by_times = fit(ys[0][kept], dt=None, times=5 + np.flatnonzero(kept))
    np.testing.assert_allclose(by_times.estimate, fit(np.where(kept, ys[0], np.nan)).estimate)
    assert (np.abs(by_times.estimate - TRUTH) < 3 * np.diag(by_times.cov) ** 0.5).all()

    sparse = fit(
        np.where(np.arange(2000) % 3 == 0, simulate(MONTHLY, 640)[0], np.nan), dt=MONTHLY.dt
    )
    assert sparse.converged
    assert sparse.method.lags[0] == 3


def test_pooled_paths_share_their_information(ys):
    pooled, whole = fit([ys[0][:900], ys[0][1000:], ys[1][:100]]), fit(ys[0])
    np.testing.assert_allclose(pooled.estimate, whole.estimate, rtol=0.05)
    np.testing.assert_allclose(np.diag(pooled.cov), np.diag(whole.cov), rtol=0.3)


def test_a_reported_method_can_be_passed_back(ys):
    first = fit(ys[0])
    assert first.method.transition.order == 8
    np.testing.assert_allclose(fit(ys[0], method=first.method).estimate, first.estimate, rtol=1e-6)


def test_a_coarse_step_raises_the_order_eagerly_and_under_jit():
    coarse = WORKLOADS["well-coarse"]
    y = simulate(coarse, None, jd.Gaussian(0.25))

    def fit_well(y, transition=None):
        method = jd.Contrast(transition or jd.Hermite())
        return jd.fit(jd.DoubleWell, y, dt=1.0, noise=jd.Gaussian(0.25), method=method)

    eager, traced, exact = fit_well(y), quickly_jitted(fit_well)(y), fit_well(y, jd.Exact())
    assert eager.method.transition.order == traced.method.transition.order == 12
    np.testing.assert_allclose(traced.estimate, eager.estimate, rtol=1e-6)
    assert (np.abs(eager.estimate - exact.estimate) < 0.1 * np.diag(exact.cov) ** 0.5).all()


def test_goodness_of_fit(ys):
    assert 0.025 < np.mean(jd.goodness_of_fit(fit_each(ys)).p_value < 0.05) < 0.08
    wells = simulate(WORKLOADS["well-coarse"], 16, jd.Gaussian(0.25))
    assert (jd.goodness_of_fit(fit_each(wells, noise=jd.Gaussian(0.25))).p_value < 0.01).all()


def test_bootstrap_agrees_with_the_sandwich_on_a_long_series(ys):
    original = fit(ys[0])
    resampled = jd.bootstrap(original, key=jax.random.key(0), replications=400)
    for name, error in original.std_err.items():
        assert resampled.std_err[name] == pytest.approx(error, rel=0.2)
        np.testing.assert_allclose(
            resampled.conf_int()[name], original.conf_int()[name], atol=0.6 * error
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dt": None, "times": np.arange(2000) ** 1.1}, r"irregular.*Likelihood\(\)"),
        ({"noise": jd.Gaussian(), "method": jd.Contrast(lags=1)}, "One lag"),
        ({"noise": jd.Gaussian(), "y_sd": np.ones(2000)}, r"Likelihood\(\)"),
        ({"noise": jd.Gaussian(5.0)}, "more than the whole spread"),
        ({"fixed": {"mu": 0.0}}, "the parameters are"),
        ({"fixed": {"rate": -1.0}}, "outside its range"),
        ({"cov": "hessian"}, "offers"),
    ],
)
def test_bad_input_names_its_remedy(ys, changes, message):
    with pytest.raises(ValueError, match=message):
        fit(ys[0], **changes)


@pytest.mark.parametrize(
    "arguments", [{"lags": 4}, {"lags": (2, 1)}, {"bandwidth": -1.0}, {"window": (1, 0)}]
)
def test_bad_settings(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        jd.Contrast(**arguments)


def test_the_objective_refuses_unknown_noise(ys):
    with pytest.raises(ValueError, match="biased"):
        jd.objective(jd.OrnsteinUhlenbeck, ys[0], **options(noise=jd.Gaussian()))
