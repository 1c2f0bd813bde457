"""Ways in which users of other estimation libraries have been hurt.

An equation that differs from its code is tested in models/test_equations.py.
"""

import jax
import numpy as np
import optax
import pytest

import jaxdiff as jd
from jaxdiff.estimation.parameters import ParameterSpace
from jaxdiff.numerics import optimise

OU = jd.OrnsteinUhlenbeck
KNOWN = jd.Gaussian(sd=0.25)


@pytest.mark.parametrize(
    "options", [{}, {"noise": KNOWN, "method": jd.Contrast()}], ids=["likelihood", "contrast"]
)
def test_missing_and_padded_rows_leave_gradients_right(simulated, options):
    y = simulated(0)[:1500]
    y[:3] = y[100:300] = y[::7] = np.nan
    loss = jd.objective(OU, y, dt=1 / 12, **options)
    z = loss.start + 0.1
    differences = [(loss(z + h) - loss(z - h)) / 2e-5 for h in 1e-5 * np.eye(len(z))]
    np.testing.assert_allclose(jax.grad(loss)(z), differences, rtol=1e-4, atol=1e-9)


def test_no_step_takes_a_parameter_out_of_its_range(simulated):
    class Bounded(jd.Diffusion):
        rate: float = jd.bounded(0.0, 0.5)
        sigma: float = jd.positive()

        def drift(self, x):
            return -self.rate * x

        def volatility(self, x):
            return self.sigma

    loss = jd.objective(OU, simulated(0), dt=1 / 12)
    space = ParameterSpace.of(Bounded, None)
    for size in (-30.0, 30.0):
        model, noise = loss.unpack(loss.start + size)
        assert min(model.rate, model.sigma, noise.sd) > 0
        assert 0 < space.unpack(np.full(2, size))[0].rate < 0.5
    with pytest.raises(ValueError, match="outside its range"):
        jd.fit(OU, simulated(0), dt=1 / 12, fixed={"rate": -1.0})


@pytest.mark.parametrize(
    "noise", [jd.Gaussian(sd=3.0), jd.Laplace(sd=3.0), jd.Uniform(sd=3.0), jd.StudentT(3.0, 8.0)]
)
def test_every_noise_law_takes_a_standard_deviation(noise):
    assert noise.sample(jax.random.key(0), (50_000,)).std() == pytest.approx(3, rel=0.03)


def test_the_fit_reports_standard_deviations(simulated):
    found = jd.fit(OU, simulated(0, sigma=10.0, sd=3.0), dt=1 / 12)
    assert found.params["sigma"] == pytest.approx(10, rel=0.15)
    assert found.params["noise.sd"] == pytest.approx(3, rel=0.15)
    assert found.std_err["sigma"] ** 2 == pytest.approx(found.cov[2, 2])


def test_repeated_times_are_repeated_measurements(simulated):
    times = np.repeat(np.arange(1000.0), 2)
    y = simulated(0, times=times)
    found = jd.fit(OU, y, times=times)
    assert found.params["noise.sd"] == pytest.approx(np.std(y[::2] - y[1::2]) / 2**0.5, rel=0.01)
    with pytest.raises(ValueError, match=r"same time.*noise"):
        jd.fit(OU, y, times=times, noise=None)


def test_copied_rows_do_not_prove_the_noise_zero(fit, monthly):
    doubled = jd.fit(OU, monthly.repeat(2))
    np.testing.assert_allclose(doubled.estimate, fit.estimate)
    assert "2,000 rows repeat" in str(doubled.summary(check=False))


def test_a_noise_variance_is_never_negative(simulated):
    # A moving average has positively correlated increments, whose moment estimate of τ² is < 0.
    y = np.convolve(simulated(0, sd=1e-9), [0.5, 0.5], "valid")
    assert np.cov(np.diff(y)[1:], np.diff(y)[:-1])[0, 1] > 0
    found = jd.fit(OU, y, dt=1 / 12)
    assert found.status is jd.Status.NOISE_AT_ZERO
    low, high = found.conf_int()["noise.sd"]
    assert low == found.params["noise.sd"] == 0 < high
    assert (np.linalg.eigvalsh(found.cov[:3, :3]) > 0).all()
    assert np.isfinite(found.relaxation_time()).all()
    assert "one-sided" in " ".join(str(found.summary()).split())


def test_a_convergence_warning_offers_a_remedy(monthly, monkeypatch):
    monkeypatch.setattr(optimise, "_OTHER_STEPS", 50)
    with pytest.warns(jd.ConvergenceWarning, match="Leave `optimizer` at its default") as caught:
        found = jd.fit(OU, monthly, optimizer=optax.sgd(1e-9))
    assert caught[0].filename == __file__
    assert not found.converged
    assert "Leave `optimizer`" in " ".join(str(found.summary()).split())


class Redundant(jd.Diffusion):
    pull: float = jd.positive()
    gain: float = jd.positive()
    sigma: float = jd.positive()

    def drift(self, x):
        return -self.pull * self.gain * x

    def volatility(self, x):
        return self.sigma


@pytest.mark.parametrize("method", [jd.Likelihood(), jd.Contrast()], ids=["likelihood", "contrast"])
def test_parameters_that_only_their_product_reveals_are_named(method):
    noise = jd.Gaussian(0.2)
    y = jd.simulate(Redundant(1.0, 0.5, 0.4), noise, key=jax.random.key(0), n=500, dt=0.5).y
    with pytest.warns(jd.ConvergenceWarning, match="pull, gain"):
        fit = jd.fit(Redundant, y, dt=0.5, noise=noise, method=method)
    assert fit.status == jd.Status.NOT_IDENTIFIED
    assert list(fit.unidentified) == ["pull", "gain"]
