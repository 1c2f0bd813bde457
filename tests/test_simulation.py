import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxdiff as jd

from .conftest import quickly_jitted
from .transitions.reference import AWKWARD, Reference, written

KEY = jax.random.key(0)


class UsersCIR(jd.CIR):
    def drift(self, x):
        return self.rate * (self.mean - x)


@pytest.mark.parametrize("kind", [jd.CIR, UsersCIR])
@pytest.mark.parametrize("sigma", [0.5, 2.0, 2.5])
def test_steps_follow_the_noncentral_chi_square_law(kind, sigma):
    x = np.asarray(jd.simulate(kind(1.0, 1.0, sigma), key=KEY, n=40_000, dt=0.5, x0=1.0).x)
    scale = -(sigma**2) * np.expm1(-0.5) / 4
    levels = stats.ncx2.cdf(x[1:] / scale, 4 / sigma**2, x[:-1] * np.exp(-0.5) / scale)
    assert (x > 0).all()
    assert stats.kstest(levels, "uniform").pvalue > 1e-3


def test_paths_start_and_stay_stationary():
    path = jd.simulate(jd.Jacobi(1.0, 0.25, 0.5), key=KEY, times=[0.0, 0.3, 0.3, 5.0], paths=4000)
    assert (path.x[:, 1] == path.x[:, 2]).all()
    for states in path.x[:, 0], path.x[:, -1]:
        assert stats.kstest(states, stats.beta(2, 6).cdf).pvalue > 1e-3


def test_a_path_depends_on_its_key_alone():
    model, noise = jd.DoubleWell(1.0, 1.0, 0.7), jd.Laplace(0.25)

    def one(r):
        return jd.simulate(model, noise, key=jax.random.fold_in(KEY, r), n=300, dt=1.0).y

    several = jd.simulate(model, noise, key=KEY, n=300, dt=1.0, paths=3)
    np.testing.assert_allclose(jax.jit(jax.vmap(one))(np.arange(1, 3)), several.y[1:], atol=1e-9)
    assert np.std(several.y - several.x) == pytest.approx(0.25, rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dt": 0.0}, ValueError, "dt > 0"),
        ({"times": [0.0, 1.0]}, ValueError, "either"),
        ({"x0": -1.0}, ValueError, "domain"),
        ({"noise": jd.Gaussian()}, ValueError, "with its values"),
        ({"model": jd.CIR}, TypeError, "with its values"),
        ({"model": jd.BrownianMotion(0.0, 1.0), "x0": None}, ValueError, "give x0"),
        ({"n": 10**13}, MemoryError, "at most"),
        ({"paths": 10**13}, MemoryError, "at most"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        jd.simulate(
            **{"model": jd.CIR(1, 1, 1), "key": KEY, "n": 10, "dt": 1.0, "x0": 1.0} | arguments
        )


def test_durations_and_dates_are_read_in_the_unit_of_time():
    model, key = jd.OrnsteinUhlenbeck(1.0, 0.0, 1.0), jax.random.key(0)
    expected = jd.simulate(model, n=5, dt=0.25, key=key).x
    for timing in (
        {"n": 5, "dt": "6h"},
        {"n": 5, "dt": np.timedelta64(15, "s"), "time_unit": "minute"},
        {"times": pd.date_range("2020", periods=5, freq="QS")},
    ):
        np.testing.assert_allclose(jd.simulate(model, key=key, **timing).x, expected)


@pytest.mark.parametrize(
    "name", ["reflecting wall", "dry friction", "jump in volatility", "cusp", "both ends touched"]
)
def test_awkward_models_follow_their_laws(name):
    model, low, high = AWKWARD[name]
    reference = Reference(model, low, high)
    for dt in np.array([0.3, 100.0]) * reference.relaxation_time:
        x = jd.simulate(model, n=5000, dt=dt, x0=0.0 if low else 0.5, key=KEY).x
        assert np.abs(reference.scores(x, dt)).max() < 4


def test_a_start_far_out_is_not_forgotten_early():
    x = jd.simulate(AWKWARD["dry friction"][0], n=5000, dt=50.0, x0=1000.0, key=KEY).x
    assert x[10] == pytest.approx(500, abs=4 * 500**0.5)
    assert x[30:].var() == pytest.approx(0.5, rel=0.12)


@pytest.mark.parametrize("drift", [lambda x: x**2, lambda x: x**0.5 - 5])
def test_a_path_that_fails_is_an_error_or_infinite(drift):
    model, options = written(drift), {"n": 50, "dt": 1.0, "x0": 1.0}
    with pytest.raises(ValueError, match="explodes, or its formulas fail"):
        jd.simulate(model, key=KEY, **options)
    y = quickly_jitted(lambda key: jd.simulate(model, key=key, **options).y)(KEY)
    assert np.isinf(y[-1]) and not np.isnan(y).any()
