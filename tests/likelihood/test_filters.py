"""Each layout of nodes against something independent, at given parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from statsmodels.tsa.statespace.sarimax import SARIMAX

import jaxdiff as jd
from jaxdiff.likelihood.direct import Direct
from jaxdiff.likelihood.following import Following
from jaxdiff.likelihood.grid import Grid
from jaxdiff.likelihood.initial import Initial
from jaxdiff.likelihood.kalman import Kalman
from jaxdiff.likelihood.track import Errors, Track
from jaxdiff.numerics.compiling import compiled
from jaxdiff.series import as_series

from . import fine_grid
from .helpers import UserOU, ou_path

ROWS = 500
RATE, SIGMA = 0.7, 0.28
LINEAR, GENERAL = jd.OrnsteinUhlenbeck(RATE, 0.0, SIGMA), UserOU(RATE, SIGMA)
WELL = jd.DoubleWell(1.0, 1.0, 0.7)


@compiled
def _evaluate(layout, model, noise, series, stationary, levels):
    initial = Initial(stationary, jnp.zeros(()), jnp.array(0.5))
    arguments = model, noise and Errors(noise), Track.of(series), initial
    if levels is None:
        return layout.log_terms(*arguments).sum()
    return layout.posterior(*arguments, levels)


def evaluate(layout, model, noise, y, stationary=True, levels=None, **sampling):
    model, noise = jax.tree.map(jnp.asarray, (model, noise))
    series = as_series(y, **sampling)
    return jax.device_get(_evaluate(layout, model, noise, series, jnp.array(stationary), levels))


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
    found = evaluate(Kalman(steady), LINEAR, jd.Gaussian(sd), y, dt=0.1)
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("layout", "model", "scale", "tolerance"),
    [
        (Kalman(steady=False), LINEAR, 0.1, 1e-8),
        (Grid(96, 128, integrated=False), GENERAL, 0.2, 2e-3),
        (Following(jd.Exact(), 24, 1), LINEAR, 0.002, 2e-3),
        (Following(jd.Exact(), 24, 1), GENERAL, 0.1, 2e-3),
        (Following(jd.Exact(), 24, 1), GENERAL, 1.0, 5e-3),
    ],
)
def test_gaps_repeated_times_and_a_level_for_each_row(layout, model, scale, tolerance):
    sd = scale * np.random.default_rng(2).uniform(0.5, 1.5, ROWS)
    times, y = untidy(sd)
    found = evaluate(layout, model, jd.Gaussian(1.0), y, times=times, y_sd=sd)
    assert found == pytest.approx(dense_loglik(times, y, sd), abs=tolerance)


@pytest.mark.parametrize(
    ("layout", "model"), [(Kalman(steady=False), LINEAR), (Grid(48, 32, False), GENERAL)]
)
def test_pooled_paths_of_unequal_length_add_up(layout, model):
    rng, times = np.random.default_rng(3), np.arange(300) / 2
    paths = [ou_path(RATE, SIGMA, times[:n], rng) + rng.normal(0, 0.1, n) for n in (300, 41, 170)]
    expected = sum(dense_loglik(times[: len(y)], y, 0.1) for y in paths)
    found = evaluate(layout, model, jd.Gaussian(0.1), paths, dt=0.5)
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
    ("layout", "law", "dt", "sd", "stationary"),
    [
        (Grid(32, 16, False), "Gaussian", 0.25, 0.25, True),
        (Grid(32, 16, False), "Gaussian", 1.0, 0.25, False),
        (Grid(64, 64, True), "Laplace", 1.0, 0.007, True),
        (Grid(64, 64, True), "Laplace", 0.25, 3.5, True),
        (Grid(64, 64, True), "Logistic", 0.25, 0.25, True),
        (Grid(64, 64, True), "Uniform", 0.25, 0.25, True),
        (Following(jd.Exact(), 8, 1, normal=True), "Gaussian", 0.02, 0.1, True),
        (Following(jd.Exact(), 40, 1), "Uniform", 0.02, 0.05, True),
        (Following(jd.Exact(), 40, 1), "StudentT", 0.02, 0.05, True),
    ],
)
def test_double_well_matches_a_fine_grid(well_chain, layout, law, dt, sd, stationary):
    rng = np.random.default_rng(4)
    y = euler_path(lambda x: x - x**3, 0.7, dt, rng) + sd * fine_grid.NOISES[law].rvs(ROWS, rng)
    noise = (NOISES.get(law) or getattr(jd, law))(sd)
    expected = fine_grid.run(well_chain, y, dt, law, sd, flat=not stationary).loglik
    assert evaluate(layout, WELL, noise, y, stationary, dt=dt) == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize("sigma", [1.7, 2.7])
def test_cir_that_breaks_fellers_condition(sigma):
    rng, x = np.random.default_rng(5), [1.0]
    scale = -(sigma**2) * np.expm1(-0.25) / 4
    for _ in range(ROWS - 1):
        x.append(scale * rng.noncentral_chisquare(4 / sigma**2, x[-1] * np.exp(-0.25) / scale))
    y = np.array(x) + rng.normal(0, 0.1, ROWS)
    chain = fine_grid.cir_chain(1.0, 1.0, sigma, 70.0, cells=5000, knots=250)
    found = evaluate(Grid(48, 32, True), jd.CIR(1.0, 1.0, sigma), jd.Gaussian(0.1), y, dt=0.25)
    assert found == pytest.approx(fine_grid.run(chain, y, 0.25, "Gaussian", 0.1).loglik, abs=2e-3)


def test_moving_nodes_on_a_closed_form_reach_a_reflecting_end():
    rng, x = np.random.default_rng(5), [1.0]
    scale = -(1.7**2) * np.expm1(-0.25) / 4
    for _ in range(59):
        x.append(scale * rng.noncentral_chisquare(4 / 1.7**2, x[-1] * np.exp(-0.25) / scale))
    y = np.array(x) + rng.normal(0, 0.1, 60)
    chain = fine_grid.cir_chain(1.0, 1.0, 1.7, 70.0, cells=5000, knots=250)
    layout = Following(jd.Exact(), 24, 1, closed=True)
    found = evaluate(layout, jd.CIR(1.0, 1.0, 1.7), jd.Gaussian(0.1), y, dt=0.25)
    assert found == pytest.approx(fine_grid.run(chain, y, 0.25, "Gaussian", 0.1).loglik, abs=0.01)


def test_an_interval_with_two_singular_ends_forgets_to_its_beta_law():
    rng, (rate, mean, sigma) = np.random.default_rng(8), (1.0, 0.4, 1.2)
    law = stats.beta(*(2 * rate / sigma**2 * share for share in (mean, 1 - mean)))
    y = law.rvs(200, rng) + rng.normal(0, 0.05, 200)
    states = law.ppf((np.arange(20_000) + 0.5) / 20_000)
    expected = np.log(stats.norm.pdf(y[:, None], states, 0.05).mean(1)).sum()
    found = evaluate(Grid(48, 32, True), jd.Jacobi(rate, mean, sigma), jd.Gaussian(0.05), y, dt=30)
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
    found = evaluate(Following(jd.Exact(), 24, 1), Drifting(10.0), jd.Gaussian(0.5), y, False, dt=1)
    assert found == pytest.approx(expected, abs=1e-4)


class UserCIR(jd.CIR):
    """New formulas, even equal ones, give up the closed form."""

    def drift(self, x):
        return self.rate * (self.mean - x)


@pytest.mark.parametrize(
    ("layout", "jump", "tolerance"),
    [
        (Direct(jd.Exact(), expanded=True, complete=True), 0.15, 1e-3),
        (Direct(jd.Hermite(), expanded=False, complete=True), 0.0, 0.01),
        (Grid(96, 128, True), 0.0, 1e-3),
    ],
)
def test_no_noise_matches_the_closed_form(layout, jump, tolerance):
    rng, x, dt = np.random.default_rng(7), [1.0], 0.05
    scale, decay = -0.25 * np.expm1(-dt) / 4, np.exp(-dt)
    for row in range(ROWS - 1):
        x.append(
            scale * rng.noncentral_chisquare(16, x[-1] * decay / scale) + 10 * jump * (row == 9)
        )
    x = np.array(x)
    expected = stats.ncx2.logpdf(x[1:], 16, x[:-1] * decay / scale, scale=scale).sum()
    found = evaluate(layout, UserCIR(1.0, 1.0, 0.5), None, x, False, dt=dt)
    assert found == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("layout", "sd"), [(Grid(64, 64, False), 0.1), (Following(jd.Exact(), 24, 1), 0.003)]
)
def test_states_and_residuals_match_the_kalman_smoother(layout, sd):
    (times, y), levels = untidy(sd), jnp.array([0.025, 0.975])
    found, expected = (
        evaluate(nodes, model, jd.Gaussian(sd), y, levels=levels, times=times)
        for nodes, model in ((layout, GENERAL), (Kalman(steady=False), LINEAR))
    )
    seen = np.flatnonzero(~np.isnan(y))
    for law, exact in zip(found[:2], expected[:2], strict=True):
        for value, truth in zip(law, exact, strict=True):
            errors = (value - truth)[0, seen[0] : ROWS].T / exact.sd[0, seen[0] : ROWS]
            assert np.abs(errors).max() < 0.03
    assert found.residuals[0, seen[1:]] == pytest.approx(expected.residuals[0, seen[1:]], abs=5e-3)


def test_a_drift_that_overflows_far_out_leaves_the_stationary_law_differentiable():
    class Stiffening(UserOU):
        def drift(self, x):
            return -jnp.sinh(self.rate * x)

    def log_density(rate):
        return Initial(True, jnp.array(0.0), jnp.array(1.0)).log_density(
            Stiffening(rate, 1.0), jnp.array(0.3)
        )

    def exact(rate):  # the normalising constant is a Bessel function
        return -2 * np.cosh(0.3 * rate) / rate - np.log(2 * special.k0(2 / rate) / rate)

    rates = np.linspace(0.6, 1.5, 40)
    expected = (exact(rates + 1e-6) - exact(rates - 1e-6)) / 2e-6
    for derivative in jax.jacfwd, jax.grad:
        found = jax.jit(jax.vmap(derivative(log_density)))(rates)
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_long_series_is_smoothed_without_seams():
    rng, levels, rows = np.random.default_rng(0), jnp.array([0.5]), 70_000
    y = ou_path(RATE, SIGMA, 0.5 * np.arange(rows), rng) + rng.normal(0, 0.3, rows)
    found, exact = (
        evaluate(nodes, model, jd.Gaussian(0.3), y, levels=levels, dt=0.5).smoothed
        for nodes, model in ((Grid(32, 16, False), GENERAL), (Kalman(steady=False), LINEAR))
    )
    assert np.abs((found.mean - exact.mean) / exact.sd)[0, :rows].max() < 1e-3
