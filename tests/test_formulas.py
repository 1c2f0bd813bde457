"""A user's formulas are read afresh in every call, and taken for linear only if they are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdiff as jd
from jaxdiff.estimation.plan import make_plan
from jaxdiff.filters.kalman import Kalman
from jaxdiff.formulas import Formulas
from jaxdiff.numerics.batching import broadcast
from jaxdiff.numerics.optimise import ONE
from jaxdiff.series import as_series

GAIN = 1.0


class Geared(jd.Diffusion):
    rate: float = jd.positive()
    mean: float = jd.real()
    sigma: float = jd.positive()

    def drift(self, x):
        return GAIN * self.rate * (self.mean - x)

    def volatility(self, x):
        return self.sigma


@pytest.fixture(params=["number", "array"])
def set_gain(request, monkeypatch):
    """An array is changed in place, which leaves its identity as it was."""
    monkeypatch.setitem(globals(), "GAIN", 1.0 if request.param == "number" else np.ones(()))

    def change(value):
        if request.param == "number":
            globals()["GAIN"] = value
        else:
            GAIN[...] = value

    return change


def test_a_fit_reads_a_changed_global(fit, monthly, set_gain):
    for gain in 1.0, 2.0:
        set_gain(gain)
        found = jd.fit(Geared, monthly)
        assert gain * found.params["rate"] == pytest.approx(fit.params["rate"], rel=1e-3)
        assert found.loglik == pytest.approx(fit.loglik, abs=1e-4)


def test_a_simulation_reads_a_changed_global(set_gain):
    def path(rate):
        return jd.simulate(Geared(rate, 0.0, 1.0), key=jax.random.key(0), n=20, dt=1.0, x0=3.0).x

    slow, fast = path(1.0), path(2.0)
    set_gain(2.0)
    assert not np.allclose(slow, fast)
    np.testing.assert_allclose(path(1.0), fast)


def test_an_objective_reads_a_changed_global(monthly, set_gain):
    loss = jd.objective(Geared, monthly)
    z = np.zeros(4)
    doubled = np.array([np.log(2) / loss.space.scale[0], 0, 0, 0])
    before, expected = loss(z), loss(doubled)
    set_gain(2.0)
    assert abs(before - expected) > 1e-4
    assert loss(z) == pytest.approx(expected, rel=1e-10)
    assert jax.jit(loss)(z) == pytest.approx(expected, rel=1e-10)


def test_a_derived_quantity_reads_a_changed_global(fit, set_gain):
    def geared(model, noise):
        return GAIN * model.rate

    for gain in 1.0, 2.0:
        set_gain(gain)
        found = fit.derive(geared)
        assert found.estimate == pytest.approx(gain * fit.params["rate"])
        assert found.std_err == pytest.approx(gain * fit.std_err["rate"])


def test_a_users_linear_model_gets_the_kalman_filter(fit, monthly):
    found = jd.fit(Geared, monthly)
    assert isinstance(found.method.found.filter, Kalman)
    np.testing.assert_allclose(found.cov, fit.cov, rtol=1e-3, atol=1e-8)


def with_drift(formula):
    class Model(jd.Diffusion):
        rate: float = jd.positive()
        sigma: float = jd.positive()

        def drift(self, x):
            return self.rate * formula(x)

        def volatility(self, x):
            return self.sigma

    return Model


NOT_LINEAR = {
    "sign": lambda x: -jnp.sign(x),
    "where": lambda x: jnp.where(x > 0, -x, -2 * x),
    "floor": lambda x: -jnp.floor(x),
    "whole part": lambda x: -1.0 * x.astype(int),
    "comparison": lambda x: 0.5 - (x > 0),
    "clip": lambda x: -jnp.clip(x, -50, 50),
    "cond": lambda x: jax.lax.cond(x > 0, lambda: -1.0, lambda: 1.0),
    "square": lambda x: -x * x,
    "reciprocal": lambda x: 1 / x,
    "stopped": lambda x: -jax.lax.stop_gradient(x),
}


@pytest.mark.parametrize("formula", NOT_LINEAR.values(), ids=NOT_LINEAR)
def test_a_drift_with_no_curvature_need_not_be_linear(formula):
    assert Formulas.of(with_drift(formula)(1.0, 1.0)).degrees[0] == 2


@pytest.mark.parametrize("formula", [lambda x: (3 - x) / 2, lambda x: jnp.exp(2.0) * -(x**1)])
def test_linear_drifts_are_recognised(formula):
    assert Formulas.of(with_drift(formula)(1.0, 1.0)).degrees[:2] == bytes([1, 0])


@pytest.mark.parametrize("name", ["sign", "where", "floor"])
def test_a_drift_in_pieces_does_not_get_the_kalman_filter(monthly, name):
    plan, series = make_plan(with_drift(NOT_LINEAR[name]), as_series(monthly - 5))
    criterion = plan.criterion(broadcast(series, 1))
    (first,) = criterion.first(criterion.problem.start, ONE)
    assert not isinstance(first, Kalman)
