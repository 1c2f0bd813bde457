"""What a user reads from a fit."""

import dataclasses
import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxdiff as jd


def words(summary):
    return " ".join(str(summary).split())


def test_the_summary_says_what_was_fitted(fit):
    text = words(fit.summary())
    for phrase in (
        "dX = rate (mean - X) dt + sigma dW",
        "(estimated)",
        "2,000 observations",
        "per year",
        "stationary law",
        f"{fit.params['rate']:#.5g}",
        f"{fit.conf_int()['sigma'][1]:#.5g}",
        "Checks passed",
    ):
        assert phrase in text
    assert "Doubts" not in text
    assert "rate = " in repr(fit)


def test_a_contrast_reports_its_choices(contrast):
    text = words(contrast.summary(check=False))
    assert "0.25 (given)" in text and "Hermite" in text and "lags" in text
    assert "AIC" not in text


def test_names_stay_text_in_html(fit, monthly):
    batch = jd.fit_each(jd.OrnsteinUhlenbeck, [monthly], time_unit="year")
    unit = dataclasses.replace(fit, labels=dataclasses.replace(fit.labels, time_unit="<b>"))
    for html in (fit._repr_html_(), unit._repr_html_(), batch[0]._repr_html_()):
        assert "&lt;b&gt;US$ per A$" in html
        assert "<b>US" not in html and "per <b>" not in html


def test_digits_tell_an_estimate_from_its_interval(monthly):
    shifted = jd.fit(jd.OrnsteinUhlenbeck, monthly + 1e6)
    low, high = shifted.conf_int()["mean"]
    assert f"{low:.2f} {high:.2f}" in words(shifted.summary(check=False))


def test_tables(fit, monthly):
    table = fit.to_frame(0.9)
    assert list(table.index) == ["rate", "mean", "sigma", "noise.sd"]
    assert table.high["mean"] == pytest.approx(
        stats.norm.ppf(0.95, fit.params["mean"], fit.std_err["mean"])
    )
    pd.testing.assert_frame_equal(fit.summary(0.9, check=False).to_frame(), table)
    for rows in (fit.smooth(), fit.filter(), fit.residuals()):
        assert rows.index.equals(monthly.index)
    assert fit.smooth().sd.mean() < fit.filter().sd.mean()
    np.testing.assert_allclose(fit.forecast(3).index, [1 / 12, 2 / 12, 3 / 12])
    assert fit.forecast(horizons=[100.0])["mean"].item() == pytest.approx(fit.params["mean"])


def test_the_time_unit_rescales_the_answer_and_compiles_nothing(fit, monthly, caplog):
    with jax.log_compiles():
        daily = jd.fit(jd.OrnsteinUhlenbeck, monthly.rename("other").shift(5, "MS"), time_unit="D")
    assert "Compiling" not in caplog.text
    assert daily.params["rate"] * 365.25 == pytest.approx(fit.params["rate"], rel=1e-4)
    assert "per day" in words(daily.summary(check=False))


def test_a_batch_names_its_members_and_their_failures(fit, monthly):
    fits = jd.fit_each(jd.OrnsteinUhlenbeck, [monthly.rename("a"), (0 * monthly).rename("b")])
    table = fits.to_frame()
    assert table.estimate["a", "rate"] == pytest.approx(fit.params["rate"], rel=1e-4)
    assert table.status["b", "rate"] == "CONSTANT"
    assert "1 CONVERGED, 1 CONSTANT" in words(fits.summary())
    assert "right column" in words(fits[1].summary())
    assert fits[0].residuals().index.equals(monthly.index)
    with pytest.raises(ValueError, match=r"fits\[0\]"):
        fits.relaxation_time()
    with pytest.raises(ValueError, match="constant"):
        fits[1].smooth()


def test_a_fit_is_a_pytree(fit):
    same = jax.jit(lambda found: found)(fit)
    assert words(same.summary(check=False)) == words(fit.summary(check=False))
    stacked = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), fit)
    rates = jax.vmap(lambda found: found.model.rate)(stacked)
    np.testing.assert_array_equal(rates, [fit.params["rate"]] * 2)


def test_fits_pass_to_another_process(fit, contrast):
    script = (
        "import pickle, sys; print([f.summary(check=False) for f in pickle.load(sys.stdin.buffer)])"
    )
    fits = [fit, contrast]
    printed = subprocess.check_output(
        [sys.executable, "-X", "utf8", "-c", script], input=pickle.dumps(fits)
    )
    assert words(printed.decode()) == words([f.summary(check=False) for f in fits])


def test_derived_quantities_follow_the_closed_forms(fit):
    rate, mean, sigma, _ = fit.estimate
    relaxation = fit.relaxation_time()
    assert relaxation.estimate == pytest.approx(1 / rate, rel=1e-3)
    assert relaxation.std_err == pytest.approx(fit.std_err["rate"] / rate**2, rel=1e-3)
    assert relaxation.low * relaxation.high == pytest.approx(relaxation.estimate**2)

    sd = sigma / np.sqrt(2 * rate)
    slopes = np.array([-sd / (2 * rate), 0, sd / sigma, 0])
    law, own = fit.stationary(), fit.derive(lambda m, noise: m.sigma / (2 * m.rate) ** 0.5)
    for found in (law.loc["sd"], own):
        assert found.estimate == pytest.approx(sd, rel=1e-4)
        assert found.std_err == pytest.approx(np.sqrt(slopes @ fit.cov @ slopes), rel=1e-3)
    assert law.estimate["95%"] == pytest.approx(stats.norm.ppf(0.95, mean, sd), rel=1e-4)
    assert fit.stationary_density(5.5).estimate == pytest.approx(
        stats.norm.pdf(5.5, mean, sd), 1e-4
    )


def test_the_passage_times_error_matches_finite_differences(fit):
    def time(values):
        return dataclasses.replace(fit, estimate=values).first_passage_time(6.5, start=5.0).estimate

    slopes = np.array([(time(fit.estimate + h) - time(fit.estimate - h)) for h in 1e-5 * np.eye(4)])
    expected = np.sqrt(slopes @ fit.cov @ slopes) / 2e-5
    assert fit.first_passage_time(6.5, start=5.0).std_err == pytest.approx(expected, rel=1e-3)


def test_compare_ranks_alike_in_any_units(fit, blind, monthly):
    table = jd.compare(blind=blind, noisy=fit)
    assert list(table.index) == ["noisy", "blind"]
    for scale in (1e-9, 1e6):
        y = scale * monthly
        fits = {
            "blind": jd.fit(jd.OrnsteinUhlenbeck, y, noise=None, time_unit="second"),
            "noisy": jd.fit(jd.OrnsteinUhlenbeck, y),
        }
        scaled = jd.compare(fits)
        pd.testing.assert_series_equal(scaled.delta, table.delta, atol=0.01)
        np.testing.assert_allclose(scaled.loglik, table.loglik - 1999 * np.log(scale), atol=0.01)


def test_compare_refuses_what_is_not_comparable(fit, contrast, monthly):
    with pytest.raises(ValueError, match=r"contrast.*Likelihood\(\)"):
        jd.compare(fit, contrast)
    for other in (np.log(monthly), monthly[1:]):
        with pytest.raises(ValueError, match="different data"):
            jd.compare(fit, jd.fit(jd.OrnsteinUhlenbeck, other))
    with pytest.raises(ValueError, match="did not converge"):
        jd.compare(fit, dataclasses.replace(fit, code=np.array(jd.Status.MAX_STEPS)))
    with pytest.raises(ValueError, match="two fits"):
        jd.compare(fit)


def test_durations_and_dates_serve_as_horizons(fit):
    expected = fit.forecast(2).to_numpy()
    month, last = pd.Timedelta(days=365.25 / 12), fit.labels.index()[-1]
    dates = pd.date_range(last, periods=3, freq="MS")[1:]
    for horizons in [month, 2 * month], ["730.5h", "1461h"], dates, list(dates):
        np.testing.assert_allclose(fit.forecast(horizons=horizons), expected, rtol=1e-9)
    with pytest.raises(ValueError, match="time_unit"):
        dataclasses.replace(fit, labels=type(fit.labels)()).forecast(horizons=month)


def test_tuples_label_columns(simulated):
    columns = [pd.Series(simulated(seed), name=("site", seed)) for seed in range(2)]
    pooled = jd.fit(jd.OrnsteinUhlenbeck, [column[:1000] for column in columns], dt=1 / 12)
    assert pooled.smooth().index[-1] == (("site", 1), 999)
    each = jd.fit_each(jd.OrnsteinUhlenbeck, columns, dt=1 / 12, chunk=1)
    assert each.to_frame().index[0] == (("site", 0), "rate")


def test_a_long_forecast_ends_in_the_stationary_law():
    y = jd.simulate(jd.CIR(1.0, 1.0, 0.5), n=500, dt=0.25, key=jax.random.key(0)).y
    fit = jd.fit(jd.CIR, y, dt=0.25, noise=None)
    (rate, mean, _), band = fit.estimate, fit.forecast(10_000)
    expected = mean + (y[-1] - mean) * np.exp(-rate * band.index.to_numpy())
    np.testing.assert_allclose(band["mean"], expected, atol=0.01)
    assert band["sd"].iloc[-1] == pytest.approx(float(fit.model.stationary().sd), rel=0.02)
