"""Each family of filters against something independent, at given parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from statsmodels.tsa.statespace.sarimax import SARIMAX

import jaxdiff as jd
from jaxdiff.filters.adaptive import Adaptive
from jaxdiff.filters.kalman import Kalman
from jaxdiff.filters.point_mass import PointMass

from . import fine_grid
from .helpers import UserOU, cir_path, loglik_on, ou_path, posterior_on

LOW, BOTH = (True, False), (True, True)
ROWS = 500
RATE, SIGMA = 0.7, 0.28
LINEAR, GENERAL = jd.OrnsteinUhlenbeck(RATE, 0.0, SIGMA), UserOU(RATE, SIGMA)
WELL = jd.DoubleWell(1.0, 1.0, 0.7)


def dense_loglik(times, y, sd):
    """The stationary Ornstein–Uhlenbeck likelihood, as one multivariate normal."""
    seen = ~np.isnan(y)
    cov = SIGMA**2 / (2 * RATE) * np.exp(-RATE * np.abs(times - times[:, None]))
    cov += np.diag(np.broadcast_to(sd, y.shape) ** 2)
    return stats.multivariate_normal(cov=cov[seen][:, seen]).logpdf(y[seen])


def untidy(sd):
    """Irregular times with repeats, and gaps at the start, in the middle and at the end."""
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.exponential(0.1, ROWS) * (rng.random(ROWS) > 0.05))
    y = ou_path(RATE, SIGMA, times, rng) + sd * rng.standard_normal(ROWS)
    y[rng.random(ROWS) < 0.1] = y[:2] = y[240:260] = y[-5:] = np.nan
    return times, y


def euler_path(drift, sigma, dt, rng, x=1.0, substeps=25):
    path = []
    for shocks in rng.standard_normal((ROWS, substeps)) * np.sqrt(dt / substeps):
        for shock in shocks:
            x += drift(x) * dt / substeps + sigma * shock
        path.append(x)
    return np.array(path)


@pytest.mark.parametrize("sd", [1e-4, 0.1, 3.0])
@pytest.mark.parametrize("steady", [True, False])
def test_kalman_matches_statsmodels(steady, sd):
    rng = np.random.default_rng(1)
    y = ou_path(RATE, SIGMA, 0.1 * np.arange(ROWS), rng) + sd * rng.standard_normal(ROWS)
    y[100:110] = y[100:110] if steady else np.nan
    slope = np.exp(-0.1 * RATE)
    peer = SARIMAX(y, order=(1, 0, 0), measurement_error=True, tolerance=0)
    expected = peer.loglike([slope, sd**2, SIGMA**2 * (1 - slope**2) / (2 * RATE)])
    found = loglik_on(Kalman(steady), LINEAR, jd.Gaussian(sd), y, dt=0.1)
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("used", "model", "scale", "tolerance"),
    [
        (Kalman(steady=False), LINEAR, 0.1, 1e-8),
        (PointMass(128), GENERAL, 0.2, 2e-3),
        (Adaptive(16), GENERAL, 0.002, 2e-3),
        (Adaptive(16, 64), GENERAL, 0.002, 2e-3),
        (Adaptive(32), GENERAL, 0.1, 2e-3),
        (Adaptive(32), GENERAL, 1.0, 5e-3),
    ],
)
def test_gaps_repeated_times_and_a_level_for_each_row(used, model, scale, tolerance):
    sd = scale * np.random.default_rng(2).uniform(0.5, 1.5, ROWS)
    times, y = untidy(sd)
    found = loglik_on(used, model, jd.Gaussian(), y, times=times, y_sd=sd)
    assert found == pytest.approx(dense_loglik(times, y, sd), abs=tolerance)


@pytest.mark.parametrize(
    ("used", "model"), [(Kalman(steady=False), LINEAR), (PointMass(64), GENERAL)]
)
def test_pooled_paths_of_unequal_length_add_up(used, model):
    rng, times = np.random.default_rng(3), np.arange(300) / 2
    paths = [ou_path(RATE, SIGMA, times[:n], rng) + rng.normal(0, 0.1, n) for n in (300, 41, 170)]
    expected = sum(dense_loglik(times[: len(y)], y, 0.1) for y in paths)
    found = loglik_on(used, model, jd.Gaussian(0.1), paths, dt=0.5)
    assert found == pytest.approx(expected, abs=1e-3)


class LogisticNoise(jd.Noise):
    """A user's law, known by its characteristic function alone."""

    sd: float = jd.positive(default=None)

    def characteristic_function(self, u):
        t = np.sqrt(3) * self.sd * jnp.abs(u)
        return 2 * t * jnp.exp(-t) / -jnp.expm1(-2 * t)


NOISES = {"Logistic": LogisticNoise, "StudentT": lambda sd: jd.StudentT(sd, 4.0)}


@pytest.fixture(scope="module")
def well_chain():
    return fine_grid.line_chain(lambda x: x - x**3, 0.7, -3.0, 3.0, cells=4000, knots=300)


@pytest.mark.parametrize(
    ("used", "law", "dt", "sd", "stationary"),
    [
        (PointMass(32), "Gaussian", 0.25, 0.25, True),
        (PointMass(32), "Gaussian", 1.0, 0.25, False),
        (PointMass(64), "Laplace", 0.25, 0.25, True),
        (PointMass(64), "StudentT", 0.25, 0.25, True),
        (Adaptive(32, 64), "Laplace", 1.0, 0.007, True),
        (Adaptive(32, 64), "Laplace", 0.25, 3.5, True),
        (Adaptive(32, 64), "Uniform", 0.25, 3.5, True),
        (Adaptive(32, 64), "Logistic", 0.25, 0.25, True),
        (Adaptive(32, 64), "Uniform", 0.25, 0.25, True),
        (Adaptive(8), "Gaussian", 0.02, 0.1, True),
        (Adaptive(32, 64), "Uniform", 0.02, 0.05, True),
        (Adaptive(64), "StudentT", 0.02, 0.05, True),
    ],
)
def test_double_well_matches_a_fine_grid(well_chain, used, law, dt, sd, stationary):
    rng = np.random.default_rng(4)
    y = euler_path(lambda x: x - x**3, 0.7, dt, rng) + sd * fine_grid.NOISES[law].rvs(ROWS, rng)
    noise = (NOISES.get(law) or getattr(jd, law))(sd)
    expected = fine_grid.run(well_chain, y, dt, law, sd, flat=not stationary).loglik
    assert loglik_on(used, WELL, noise, y, stationary, dt=dt) == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize("sigma", [1.7, 2.7])
@pytest.mark.parametrize(
    ("used", "tolerance"), [(PointMass(256, LOW), 2e-3), (Adaptive(32, 128, walls=LOW), 5e-3)]
)
def test_cir_that_breaks_fellers_condition(used, tolerance, sigma):
    rng = np.random.default_rng(5)
    y = cir_path(sigma, 0.25, ROWS, rng) + rng.normal(0, 0.1 if sigma < 2 else 0.3, ROWS)
    chain, sd = (
        fine_grid.cir_chain(1.0, 1.0, sigma, 70.0, cells=5000, knots=250),
        0.1 if sigma < 2 else 0.3,
    )
    found = loglik_on(used, jd.CIR(1.0, 1.0, sigma), jd.Gaussian(sd), y, dt=0.25)
    assert found == pytest.approx(
        fine_grid.run(chain, y, 0.25, "Gaussian", sd).loglik, abs=tolerance
    )


@pytest.mark.parametrize("used", [PointMass(128, LOW), Adaptive(32, 128, walls=LOW)], ids=str)
@pytest.mark.parametrize("first", [1.0, -0.2])
def test_a_flat_start_under_noise_far_wider_than_a_step(used, first):
    rng = np.random.default_rng(9)
    y = np.append(first, cir_path(0.8, 0.02, 60, rng, max(first, 0.1)) + rng.normal(0, 0.5, 60))
    chain = fine_grid.cir_chain(1.0, 1.0, 0.8, 9.0, cells=3000, knots=250)
    expected = fine_grid.run(chain, y, 0.02, "Gaussian", 0.5, flat=True).loglik
    found = loglik_on(used, jd.CIR(1.0, 1.0, 0.8), jd.Gaussian(0.5), y, False, dt=0.02)
    assert found == pytest.approx(expected, abs=2e-3)


def test_an_observation_a_hair_inside_a_wall():
    y, used = [0.3, 0.033, 1e-5, 0.018, 0.2, -1e-5, 0.5, 1.1], Adaptive(16, 128, walls=LOW)
    chain = fine_grid.cir_chain(1.0, 1.0, 2.0, 30.0, cells=5000, knots=250)
    found = loglik_on(used, jd.CIR(1.0, 1.0, 2.0), jd.Gaussian(0.01), y, dt=0.25)
    assert found == pytest.approx(fine_grid.run(chain, y, 0.25, "Gaussian", 0.01).loglik, abs=1e-3)


def test_an_interval_with_two_singular_ends_forgets_to_its_beta_law():
    rng, (rate, mean, sigma) = np.random.default_rng(8), (1.0, 0.4, 1.2)
    law = stats.beta(*(2 * rate / sigma**2 * share for share in (mean, 1 - mean)))
    y = law.rvs(200, rng) + rng.normal(0, 0.05, 200)
    states = law.ppf((np.arange(20_000) + 0.5) / 20_000)
    expected = np.log(stats.norm.pdf(y[:, None], states, 0.05).mean(1)).sum()
    found = loglik_on(
        PointMass(64, BOTH), jd.Jacobi(rate, mean, sigma), jd.Gaussian(0.05), y, dt=30
    )
    assert found == pytest.approx(expected, abs=2e-3)


def test_a_path_that_wanders_over_thousands_of_filter_widths():
    class Drifting(jd.Diffusion):
        mu: float = jd.real()

        def drift(self, x):
            return self.mu

        def volatility(self, x):
            return 1.0

    rng = np.random.default_rng(6)
    y = np.cumsum(rng.normal(10.0, 1.0, ROWS)) + rng.normal(0, 0.5, ROWS)
    cov = 1.5 * np.eye(ROWS - 1) - 0.25 * (np.eye(ROWS - 1, k=1) + np.eye(ROWS - 1, k=-1))
    expected = stats.multivariate_normal(cov=cov).logpdf(np.diff(y) - 10)
    found = loglik_on(Adaptive(8), Drifting(10.0), jd.Gaussian(0.5), y, False, dt=1)
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("used", "transition", "jump", "tolerance"),
    [
        (Adaptive(1), jd.Exact(), 0.15, 1e-3),
        (Adaptive(1, walls=LOW), jd.Hermite(), 0.0, 0.01),
        (Adaptive(1, 64), jd.Exact(), 0.0, 1e-3),
        (Adaptive(16, parts=2), jd.Exact(), 0.0, 1e-3),
    ],
)
def test_no_noise_matches_the_closed_form(used, transition, jump, tolerance):
    rng, dt = np.random.default_rng(7), 0.05
    x = cir_path(0.5, dt, 10, rng)
    x = np.append(x, cir_path(0.5, dt, ROWS - 10, rng, x[-1] + 10 * jump))
    scale, decay = -0.25 * np.expm1(-dt) / 4, np.exp(-dt)
    expected = stats.ncx2.logpdf(x[1:], 16, x[:-1] * decay / scale, scale=scale).sum()
    found = loglik_on(used, jd.CIR(1.0, 1.0, 0.5), None, x, False, transition, dt=dt)
    assert found == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(("used", "sd"), [(PointMass(64), 0.1), (Adaptive(16), 0.003)])
def test_states_and_residuals_match_the_kalman_smoother(used, sd):
    (times, y), levels = untidy(sd), jnp.array([0.025, 0.975])
    found, expected = (
        posterior_on(nodes, model, jd.Gaussian(sd), y, levels=levels, times=times)
        for nodes, model in ((used, GENERAL), (Kalman(steady=False), LINEAR))
    )
    seen = np.flatnonzero(~np.isnan(y))
    for law, exact in zip(found[:2], expected[:2], strict=True):
        for value, truth in zip(law, exact, strict=True):
            errors = (value - truth)[seen[0] : ROWS].T / exact.sd[seen[0] : ROWS]
            assert np.abs(errors).max() < 0.03
    assert found.residuals[seen[1:]] == pytest.approx(expected.residuals[seen[1:]], abs=5e-3)


def test_a_drift_that_overflows_far_out_leaves_the_stationary_law_differentiable():
    class Stiffening(UserOU):
        def drift(self, x):
            return -jnp.sinh(self.rate * x)

    def score(rate):
        method = jd.Likelihood(initial="stationary")
        loss = jd.objective(Stiffening(rate, 1.0), y, dt=50.0, noise=None, method=method)
        return -len(y) * jax.grad(loss)(loss.start)[0] / rate

    y = np.random.default_rng(0).normal(0, 0.7, 12)

    def exact(rate):  # the normalising constant is a Bessel function
        return np.sum(-2 * np.cosh(y * rate) / rate - np.log(2 * special.k0(2 / rate) / rate))

    for rate in 0.6, 1.0, 1.5:
        assert score(rate) == pytest.approx(
            (exact(rate + 1e-6) - exact(rate - 1e-6)) / 2e-6, abs=1e-3
        )


def test_a_long_series_is_smoothed_without_seams():
    rng, levels, rows = np.random.default_rng(0), jnp.array([0.5]), 70_000
    y = ou_path(RATE, SIGMA, 0.5 * np.arange(rows), rng) + rng.normal(0, 0.3, rows)
    found, exact = (
        posterior_on(nodes, model, jd.Gaussian(0.3), y, levels=levels, dt=0.5).smoothed
        for nodes, model in ((PointMass(32), GENERAL), (Kalman(steady=False), LINEAR))
    )
    assert np.abs((found.mean - exact.mean) / exact.sd)[:rows].max() < 1e-3


@pytest.mark.parametrize("used", [PointMass(32), Adaptive(16, 64)], ids=str)
def test_a_coarse_filter_is_still_a_density(used):
    """Far too coarse a lattice for this drift, yet the last observation's density sums to one."""
    stiff, y, last = (
        jd.DoubleWell(30.0, 30.0, 3.0),
        [1.0, -1.1, 0.9, 1.2, -0.8, 1.0, 0.1, 1.3],
        np.linspace(-3, 3, 61),
    )
    before = loglik_on(used, stiff, jd.Gaussian(0.2), y, dt=1.0)
    after = np.array(
        [loglik_on(used, stiff, jd.Gaussian(0.2), [*y, value], dt=1.0) for value in last]
    )
    assert np.trapezoid(np.exp(after - before), last) == pytest.approx(1, abs=0.03)
