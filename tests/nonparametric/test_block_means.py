"""Schmisser's estimator against a literal transcription of the paper."""

import numpy as np
import pytest
from scipy import interpolate, signal

import jaxdiff as jd

N = 60_000


def noisy_ou(dt, noise_sd, seed=0):
    rng = np.random.default_rng(seed)
    decay = np.exp(-2 * dt)
    x = signal.lfilter([((1 - decay**2) / 4) ** 0.5], [1, -decay], rng.normal(size=N))
    return x + noise_sd * rng.normal(size=N)


def paper(y, dt, p, degree, theorem):
    """Section 3.1, and step 6 of section 4: each space's fit, contrast and penalty."""
    means = y.reshape(-1, p).mean(axis=1)
    noise = np.mean(np.diff(y) ** 2) / 2
    response = 1.5 * (np.diff(means)[1:] ** 2 - 2 * noise / p) / (p * dt)
    lagged = means[:-2]
    inside = np.abs(lagged) <= 1

    def fit(level, degree):
        knots = -1 + 2 * np.arange(-degree, 2**level + degree + 1) / 2**level
        design = interpolate.BSpline.design_matrix(lagged[inside], knots, degree).toarray()
        return interpolate.BSpline(knots, np.linalg.lstsq(design, response[inside])[0], degree)

    fits = [fit(level, degree) for level in range(4)]
    contrast = [np.mean((response - inside * f(lagged)) ** 2) for f in fits]
    bound = 2 * fit(0, 0)(0) + 2 * fit(0, 1)([-1, 1]).max()
    scale = bound**2 + (theorem == 2) * (2 * noise / (p * p * dt)) ** 2
    return fits, contrast, 13 * scale * (2 ** np.arange(4) + degree) / len(response)


@pytest.mark.parametrize(("degree", "theorem", "p"), [(0, 2, 8), (3, 3, 16)])
def test_as_printed(degree, theorem, p):
    dt, x = 1 / 64, np.linspace(-0.99, 0.99, 21)
    y = np.sinh(2 * noisy_ou(dt, 0.0)) / 2 + 0.1 * np.random.default_rng(1).normal(size=N)
    method = jd.BlockMeans(degree=degree, theorem=theorem, max_level=3, corrected=False)
    fit = jd.fit_nonparametric(y, dt=dt, interval=(-1, 1), method=method)
    fits, contrast, penalty = paper(y, dt, p, degree, theorem)

    assert fit.block_size == p
    np.testing.assert_allclose(fit.spaces.variance(x), [f(x) for f in fits], rtol=1e-5)
    np.testing.assert_allclose(fit.spaces.contrast, contrast, rtol=1e-8)
    np.testing.assert_allclose(fit.spaces.penalty, penalty, rtol=1e-8)
    np.testing.assert_allclose(fit.variance(x), fits[np.argmin(contrast + penalty)](x), rtol=1e-5)


def test_corrections_remove_the_bias_of_short_blocks_and_bands_cover():
    dt, x, method = 0.002, np.array([-0.5, 0.0, 0.5]), jd.BlockMeans(2)
    fits = []
    for seed in range(30):
        y = noisy_ou(dt, 0.02, seed)
        y[seed::11] = np.nan
        fits.append(jd.fit_nonparametric(y, dt=dt, method=method))

    # As printed, these would be 0.037 and 0.75.
    assert np.mean([fit.noise_sd for fit in fits]) == pytest.approx(0.02, rel=0.02)
    np.testing.assert_allclose(np.mean([fit.variance(x) for fit in fits], axis=0), 1, atol=0.02)
    low, high = np.moveaxis([fit.drift_band(x) for fit in fits], 1, 0)
    assert np.mean((low <= -2 * x) & (-2 * x <= high)) >= 0.85
    estimates = np.array([fit.drift(x) for fit in fits])
    np.testing.assert_allclose(np.mean(high - low, 0) / 3.92, estimates.std(axis=0), rtol=0.4)

    with pytest.raises(ValueError, match="never comes near"):
        jd.fit_nonparametric(y, dt=dt, interval=(50, 60), method=method)


@pytest.mark.parametrize("options", [{"degree": 4}, {"theorem": 1}, {"size": 0}, {"kappa": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        jd.BlockMeans(**options)


def test_the_default_gives_the_same_curve_in_any_units():
    y, x = noisy_ou(0.002, 0.2), np.array([-0.5, 0.0, 0.5])
    one = jd.fit_nonparametric(y, dt=0.002, method=jd.BlockMeans())
    other = jd.fit_nonparametric(50 * y, dt=2.0, method=jd.BlockMeans())
    np.testing.assert_allclose(one.variance(x), 1, atol=0.2)  # three of its sds
    np.testing.assert_allclose(other.variance(50 * x) * 1e3 / 50**2, one.variance(x), rtol=1e-6)
