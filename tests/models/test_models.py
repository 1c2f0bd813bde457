import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxdiff as jd


@eqx.filter_jit
def describe(model, x):
    law = model.stationary()
    return law.density(x), law.cdf(x), law.quantile(jnp.array([0.1, 0.5, 0.9])), law.mean, law.sd


@pytest.mark.parametrize(
    ("model", "law"),
    [
        (jd.OrnsteinUhlenbeck(2.0, 0.0, 2.0), stats.norm(0, 1)),
        (jd.OrnsteinUhlenbeck(2.0, 1e6, 2.0), stats.norm(1e6, 1)),
        (jd.OrnsteinUhlenbeck(2e6, -3e-9, 2e-6), stats.norm(-3e-9, 1e-9)),
        (jd.CIR(1.0, 1.0, 0.5), stats.gamma(8, scale=1 / 8)),
        (jd.CIR(1.0, 1.0, 2.0), stats.gamma(0.5, scale=2)),
        (jd.CIR(1.0, 1e-9, 0.5 * 1e-9**0.5), stats.gamma(8, scale=1e-9 / 8)),
        (jd.Jacobi(1.0, 0.25, 0.5), stats.beta(2, 6)),
        (jd.Logistic(1.0, 500.0, 0.5), stats.gamma(7, scale=500 / 8)),
        (jd.ThreeHalves(1.0, 2.0, 0.5), stats.invgamma(10, scale=16)),
    ],
)
def test_stationary_law_matches_scipy(model, law):
    x = law.ppf([0.01, 0.3, 0.7, 0.99])
    density, cdf, quantiles, mean, sd = describe(model, x)
    np.testing.assert_allclose(density, law.pdf(x), rtol=1e-5)
    np.testing.assert_allclose(cdf, law.cdf(x), atol=2e-4)
    np.testing.assert_allclose(law.cdf(quantiles), [0.1, 0.5, 0.9], atol=2e-4)
    np.testing.assert_allclose([mean, sd], [law.mean(), law.std()], atol=1e-5 * law.std(), rtol=0)


@pytest.mark.parametrize(
    "model",
    [jd.BrownianMotion(0.0, 1.0), jd.BrownianMotion(-1.0, 1.0), jd.Logistic(1.0, 1.0, 1.5)],
)
def test_no_stationary_law(model):
    assert np.isnan(describe(model, np.array([0.5, 1.0, 2.0, 3.0]))[2]).all()


@pytest.mark.parametrize(
    ("model", "transform"),
    [
        (jd.DoubleWell(1.0, 1.0, 0.7), lambda x: x / 0.7),
        (jd.CIR(1.0, 1.0, 0.5), lambda x: 4 * np.sqrt(x)),
        (jd.GeometricBrownianMotion(0.1, 0.2), lambda x: 5 * np.log(x)),
        (jd.Jacobi(1.0, 0.3, 0.5), lambda x: 4 * np.arcsin(np.sqrt(x))),
    ],
)
def test_lamperti_and_its_inverse(model, transform):
    x = np.array([0.01, 0.2, 0.6, 0.97])
    u = transform(x) - transform(0.4)
    np.testing.assert_allclose(model.lamperti(x, 0.4), u, rtol=1e-10)
    np.testing.assert_allclose(model.inverse_lamperti(u, 0.4), x, rtol=1e-8)


def test_unit_drift_of_cir():
    x, u = 0.3, 4 * np.sqrt(0.3)
    assert jd.CIR(1.0, 1.0, 0.5).unit_drift(x) == pytest.approx(7.5 / u - u / 2)


def test_numbers_become_differentiable_arrays():
    class Bare(jd.Diffusion):
        push: float
        power: int = 3

        def drift(self, x):
            return -self.push * x**self.power

        def volatility(self, x):
            return 1.0

    model = Bare(2)
    assert eqx.filter_grad(lambda m: m.drift(2.0))(model).push == -8
    assert model.has_constant_volatility
    assert not jd.CIR(1, 1, 1).has_constant_volatility
    assert jax.tree.leaves(model)[1] == 3


def test_new_formulas_do_not_inherit_a_closed_form():
    class Cubic(jd.OrnsteinUhlenbeck):
        def drift(self, x):
            return -self.rate * (x - self.mean) ** 3

    assert Cubic(1.0, 0.0, 1.0).transition_law(0.0, 1.0) is None


@pytest.mark.parametrize("values", [(-1.0, 0.5, 1.0), (1.0, 1.5, 1.0), (1.0, 0.5, np.nan)])
def test_values_outside_their_range_are_refused(values):
    with pytest.raises(ValueError, match=r"Jacobi\.\w+ = .* outside its range"):
        jd.Jacobi(*values)
