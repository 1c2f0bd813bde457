"""The default estimator, end to end. Most series share one length, and so one compilation."""

import pickle
import re

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxdiff as jd

N = 16_000


def euler(drift, volatility, steps, x0, seed, substeps=20):
    """Paths in rows, from plain NumPy. `steps` has the shape (paths, time)."""
    rng, x, path = np.random.default_rng(seed), x0, []
    for h in steps.T / substeps:
        for shock in rng.normal(size=(substeps, len(h))) * np.sqrt(h):
            x = x + drift(x) * h + volatility(x) * shock
        path.append(x)
    return np.array(path).T


def noisy(x, sd, seed=0):
    return x + sd * np.random.default_rng(seed).normal(size=x.shape)


def covered(band, truth):
    return np.mean((band[0] <= truth) & (truth <= band[1]))


@pytest.fixture(scope="module")
def wells():
    model = jd.DoubleWell(a=1.0, b=1.0, sigma=0.7)
    path = jd.simulate(model, jd.Gaussian(sd=0.25), n=N, dt=0.25, key=jax.random.key(0), paths=8)
    return np.array(path.y)


@pytest.fixture(scope="module")
def fit(wells):
    return jd.fit_nonparametric(wells[0], dt=0.25)


def test_double_well_on_coarse_noisy_steps(wells):
    x = np.linspace(-1.2, 1.2, 25)
    fits = [jd.fit_nonparametric(y, dt=0.25) for y in wells]
    errors = np.array([fit.variance(x) / 0.49 - 1 for fit in fits])
    assert np.sqrt(np.mean(errors**2, axis=1)).mean() < 0.1
    assert abs(errors[:, [0, -1]].mean()) < 0.11  # a Kalman update gives 0.22; the sd is 0.035
    assert np.mean([covered(fit.variance_band(x), 0.49) for fit in fits]) > 0.85
    assert np.mean([covered(fit.drift_band(x), x - x**3) for fit in fits]) > 0.85
    for fit in fits:
        assert fit.status is jd.Status.CONVERGED
        np.testing.assert_allclose(fit.stable_points(), [-1, 1], atol=0.1)
        assert fit.noise_sd == pytest.approx(0.25, abs=0.025)


@pytest.mark.parametrize(("noise_sd", "tolerance"), [(0.0, 0.06), (0.1, 0.12), (1.0, 0.35)])
def test_from_no_noise_to_swamping_noise(noise_sd, tolerance):
    def volatility(x):
        return 1 + 0.4 * np.tanh(2 * x)

    path = euler(lambda x: -x, volatility, np.full((1, N), 0.01), 0.0, seed=1, substeps=1)[0]
    fit = jd.fit_nonparametric(noisy(path, noise_sd), dt=0.01)
    x = np.quantile(path, np.linspace(0.1, 0.9, 25))
    assert np.sqrt(np.mean((fit.variance(x) / volatility(x) ** 2 - 1) ** 2)) < tolerance
    assert fit.noise_sd == pytest.approx(noise_sd, abs=0.03)
    assert (fit.block_size > 1) == (noise_sd == 1.0)


def test_variance_over_orders_of_magnitude():
    path = np.exp(np.cumsum(np.random.default_rng(2).normal(0.0005, 0.02, N)))
    fit = jd.fit_nonparametric(path, dt=1.0)
    x = np.quantile(path, np.linspace(0.1, 0.9, 25))
    assert x[-1] / x[0] > 100
    np.testing.assert_allclose(fit.variance(x), (0.02 * x) ** 2, rtol=0.15)


def test_units_do_not_matter(wells, fit):
    x = np.linspace(-1.2, 1.2, 25)
    scaled = jd.fit_nonparametric(1e-9 * (wells[0] + 670), dt=0.25e-6)
    np.testing.assert_allclose(
        scaled.variance(1e-9 * (x + 670)), 1e-12 * fit.variance(x), rtol=1e-5
    )
    np.testing.assert_allclose(1e3 * scaled.drift(1e-9 * (x + 670)), fit.drift(x), atol=1e-5)


def test_spikes_are_left_out(wells, fit):
    y, x = wells[0].copy(), np.linspace(-1.2, 1.2, 25)
    y[100::1000] += 1000 * (-1) ** np.arange(16)
    spiked = jd.fit_nonparametric(y, dt=0.25)
    assert (fit.spikes, spiked.spikes) == (0, 16)
    np.testing.assert_allclose(spiked.variance(x), fit.variance(x), rtol=0.03)


def test_many_short_irregular_paths_with_gaps_and_known_noise():
    rng = np.random.default_rng(3)
    steps = rng.exponential(0.1, (200, 60)) * (rng.random((200, 60)) > 0.05)
    paths = euler(lambda x: 1 - x, lambda x: 0.5 * np.sqrt(x), steps, 2.0, seed=4)
    ys = np.where(rng.random(steps.shape) < 0.2, np.nan, noisy(paths, 0.05))
    fit = jd.fit_nonparametric(
        list(ys), times=list(steps.cumsum(axis=1)), noise=jd.Gaussian(sd=0.05), interval=(0.6, 1.8)
    )
    x = np.linspace(0.6, 1.8, 25)
    assert fit.noise_sd == pytest.approx(0.05)
    np.testing.assert_allclose(fit.interval, (0.6, 1.8))
    np.testing.assert_allclose(fit.variance(x), 0.25 * x, rtol=0.12)
    np.testing.assert_allclose(fit.drift(x), 1 - x, atol=0.12)


def test_curves_are_unknown_beyond_the_data(fit):
    assert -2 < fit.interval[0] < -1.4 and 1.4 < fit.interval[1] < 2
    for curve in (fit.drift, fit.variance, fit.potential, fit.variance_band):
        assert np.isnan(curve(2.5)).all()


def test_potential_integrates_the_drift(fit):
    x = np.linspace(-1.2, 1.2, 241)
    potential, (low, high) = fit.potential(x), fit.potential_band(x)
    np.testing.assert_allclose(-np.gradient(potential, x)[1:-1], fit.drift(x)[1:-1], atol=1e-3)
    assert potential.min() == pytest.approx(0, abs=1e-4)
    assert potential[120] - (potential[20] + potential[220]) / 2 == pytest.approx(0.25, abs=0.06)
    # An integral's error is at most the integral of the errors, here from the lowest point.
    start, end = sorted([120, int(potential.argmin())])
    most = np.trapezoid(np.subtract(*fit.drift_band(x)[::-1])[start:end], x[start:end])
    assert most / 3 < high[120] - low[120] < 1.02 * most


def test_model_simulates_the_same_law(fit):
    model = pickle.loads(pickle.dumps(fit)).model
    x = jd.simulate(model, n=4000, dt=0.25, x0=1.0, key=jax.random.key(1)).x
    grid = np.linspace(-3, 3, 601)
    weights = np.exp((grid**2 - grid**4 / 2) / 0.49)
    assert np.mean(x**2) == pytest.approx(np.average(grid**2, weights=weights), abs=0.08)
    assert model.drift(10.0) < 0 < model.drift(-10.0)


def test_plot_lays_a_model_over_the_curves(fit):
    figure = fit.plot(truth=jd.DoubleWell(a=1.0, b=1.0, sigma=0.7))
    drift, variance = ({line.get_label(): line for line in axis.lines} for axis in figure.axes[:2])
    x = drift["truth"].get_xdata()
    np.testing.assert_allclose(drift["truth"].get_ydata(), x - x**3)
    np.testing.assert_allclose(variance["estimate"].get_ydata(), fit.variance(x))
    plt.close(figure)


def test_vmap_matches_single_fits_and_keeps_failures_apart(wells, fit):
    ys = np.stack([wells[0], np.ones(N), np.where(np.arange(N) == 7, np.inf, wells[1])])
    fits = jax.vmap(lambda y: jd.fit_nonparametric(y, dt=0.25))(ys)
    x = np.linspace(-1.2, 1.2, 25)
    assert list(fits.status) == [jd.Status.CONVERGED, jd.Status.CONSTANT, jd.Status.NOT_FINITE]
    np.testing.assert_allclose(fits[0].variance(x), fit.variance(x), rtol=1e-6)
    assert np.isnan(fits.variance(x)[1:]).all()


@pytest.mark.parametrize("method", [jd.PenalisedSplines(), jd.BlockMeans()], ids=type)
def test_lowers_for_cuda(method):
    def variance(y):
        return jd.fit_nonparametric(y, dt=0.01, method=method).variance(0.0)

    ys = jax.ShapeDtypeStruct((2, 1000), float)
    text = jax.export.export(jax.jit(jax.vmap(variance)), platforms=["cuda"])(ys).mlir_module()
    assert not re.findall(r"custom_call @\w*(?:callback|lapack)", text)


@pytest.mark.parametrize(
    ("y", "options", "error", "message"),
    [
        (np.ones(100), {}, ValueError, "constant"),
        (np.arange(4.0), {}, ValueError, "too short"),
        (np.arange(100.0), {"interval": (1, -1)}, ValueError, "lower first"),
        (np.arange(100.0), {"method": "splines"}, TypeError, "BlockMeans"),
        (np.arange(100.0), {"noise": 0.1}, TypeError, "Gaussian"),
    ],
)
def test_bad_input_is_explained(y, options, error, message):
    with pytest.raises(error, match=message):
        jd.fit_nonparametric(y, dt=1.0, **options)
