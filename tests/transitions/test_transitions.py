import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial import hermite_e
from scipy import special, stats

import jaxdiff as jd
from jaxdiff.transitions.base import Frequencies
from jaxdiff.transitions.generator import SpectralGrid, hermite_coefficients

OU = jd.OrnsteinUhlenbeck(0.7, 0.1, 0.3)
CIR = jd.CIR(1.0, 1.0, 0.5)


class UsersCIR(jd.CIR):
    def drift(self, x):
        return self.rate * (self.mean - x)


def ou_law(x0, dt):
    a = np.exp(-0.7 * dt)
    return stats.norm(0.1 + a * (x0 - 0.1), 0.3 * np.sqrt((1 - a**2) / 1.4))


def cir_law(x0, dt, sigma=0.5):
    scale = -(sigma**2) * np.expm1(-dt) / 4
    return stats.ncx2(4 / sigma**2, x0 * np.exp(-dt) / scale, scale=scale)


def central(law):
    return law.ppf(np.linspace(0.01, 0.99, 9))


@pytest.mark.parametrize(
    ("x0", "dt", "sigma"), [(0.7, 0.25, 0.5), (1.5, 1e-4, 0.5), (0.1, 1.0, 2.0)]
)
def test_exact_cir_density_is_noncentral_chi_square(x0, dt, sigma):
    law = cir_law(x0, dt, sigma)
    x = central(law)
    for model, tolerance in (jd.CIR, 1e-8), (UsersCIR, 1e-5):
        found = jd.Exact().density(model(1.0, 1.0, sigma), x, x0=x0, dt=dt)
        np.testing.assert_allclose(found, law.pdf(x), rtol=tolerance)


def test_gaussian_densities():
    x = central(ou_law(0.5, 1.0))
    np.testing.assert_allclose(jd.Exact().density(OU, x, x0=0.5, dt=1.0), ou_law(0.5, 1.0).pdf(x))
    np.testing.assert_allclose(
        jd.Euler().density(OU, x, x0=0.5, dt=1.0), stats.norm.pdf(x, 0.22, 0.3)
    )
    growth = jd.Exact().density(jd.GeometricBrownianMotion(0.1, 0.2), 1 + x, x0=1.2, dt=2.0)
    np.testing.assert_allclose(
        growth, stats.lognorm.pdf(1 + x, 0.2 * 2**0.5, scale=1.2 * np.exp(0.16))
    )


def ou_coefficients(x0, dt, order):
    z, weights = hermite_e.hermegauss(20)
    law = ou_law(x0, dt)
    increments = (law.mean() + law.std() * z - x0) / (0.3 * np.sqrt(dt))
    moments = weights @ hermite_e.hermevander(increments, order) / np.sqrt(2 * np.pi)
    return moments / special.factorial(np.arange(order + 1))


@pytest.mark.parametrize("order", [0, 3, 8])
def test_hermite_is_the_truncated_series(order):
    for x0, dt in (0.6, 1.0), (-0.3, 1e-6):
        x = central(ou_law(x0, dt))
        z = (x - x0) / (0.3 * np.sqrt(dt))
        series = stats.norm.pdf(z) * hermite_e.hermeval(z, ou_coefficients(x0, dt, order))
        found = jd.Hermite(order).density(OU, x, x0=x0, dt=dt) * 0.3 * np.sqrt(dt)
        np.testing.assert_allclose(found, series, atol=1e-6)


def test_hermite_converges_with_its_order():
    law = cir_law(0.4, 0.25)
    x = central(law)
    transitions = jd.Hermite(2), jd.Hermite(2, centred=True), jd.Hermite()
    errors = [
        np.abs(t.density(CIR, x, x0=0.4, dt=0.25) / law.pdf(x) - 1).max() for t in transitions
    ]
    assert errors[0] > 3 * errors[1] > 100 * errors[2]
    assert errors[2] < 5e-4


def test_coefficients_are_right_beside_a_reflecting_boundary():
    """Where their Taylor series in the step diverges."""
    model, x0 = jd.CIR(1.0, 1.0, 2.0), np.array([0.003, 0.1, 2.0])

    @eqx.filter_jit
    def solve():
        grid = SpectralGrid.over(model.support, jnp.array(1e-9), jnp.array(16.0), 36, margin=0.01)
        return (
            grid.interpolation(x0) @ hermite_coefficients(model, grid, jnp.array([0.25]), 6, 2)[0]
        )

    for start, found in zip(x0, solve(), strict=True):
        u = (np.arange(20_000) + 0.5) * 3e-4
        masses = cir_law(start, 0.25, 2.0).pdf(u**2) * 2 * u * 3e-4
        expected = masses @ hermite_e.hermevander((u - np.sqrt(start)) / 0.5, 6)
        np.testing.assert_allclose(
            found, expected[1:] / special.factorial(np.arange(1, 7)), atol=2e-5
        )


@pytest.mark.parametrize("transition", [jd.Hermite(), jd.Exact()])
@pytest.mark.parametrize("dt", [0.25, 1e-7])
def test_characteristic_function_matches_the_closed_form(transition, dt):
    x, times = np.linspace(0.3, 2.0, 5), dt * np.array([1.0, 4.0])
    arguments = (x, times, Frequencies(0.7 / np.sqrt(times), 3))
    expected = characteristic(jd.Exact(), CIR, 20, *arguments).value

    model = UsersCIR(1.0, 1.0, 0.5)
    coarse, fine = (characteristic(transition, model, nodes, *arguments) for nodes in (20, 36))
    np.testing.assert_allclose(fine.value, expected, atol=1e-3)
    # The first resolution may err by more, but then its own estimate of the error must say so.
    assert np.abs(coarse.value - expected).max() < max(1e-3, np.abs(np.array(coarse.errors)).max())


def test_the_finest_automatic_series_holds_where_the_volatility_is_large():
    class Gompertz(jd.Diffusion):
        sigma: float = jd.positive()
        domain = (0.0, np.inf)

        def drift(self, x):
            return -0.4 * x * jnp.log(x)

        def volatility(self, x):
            return self.sigma * x

    x, dt, v = jnp.array([0.3, 1.0, 2.0]), 1.4, Frequencies(jnp.array([3.0]), 3)
    z, weights = hermite_e.hermegauss(120)
    slope = np.exp(-0.4 * dt)
    logs = slope * (np.log(x)[:, None] + 0.05) - 0.05 + np.sqrt(0.05 * (1 - slope**2)) * z
    expected = np.exp(1j * v.values[..., None] * (np.exp(logs) - x[:, None])) @ weights
    found = characteristic(jd.Hermite(), Gompertz(0.2), 64, x, jnp.array([dt]), v)
    np.testing.assert_allclose(found.value, expected / weights.sum(), atol=1e-4)


@eqx.filter_jit
def characteristic(transition, model, nodes, *arguments):
    grid = SpectralGrid.over(model.support, jnp.array(0.05), jnp.array(3.2), nodes)
    return transition.characteristic(model, grid, *arguments)


def test_exact_density_of_a_double_well_settles_to_its_stationary_law():
    model, x = jd.DoubleWell(1.0, 1.0, 0.7), np.linspace(-1.6, 1.6, 9)
    grid = np.linspace(-4, 4, 2001)

    def unnormalised(x):
        return np.exp((x**2 - x**4 / 2) / 0.49)

    expected = unnormalised(x) / np.trapezoid(unnormalised(grid), grid)
    np.testing.assert_allclose(jd.Exact().density(model, x, x0=1.2, dt=80.0), expected, rtol=1e-4)


def test_bad_arguments():
    with pytest.raises(ValueError, match="order = 40"):
        jd.Hermite(40)
    with pytest.raises(ValueError, match="dt > 0"):
        jd.Euler().density(OU, 0.0, x0=0.0, dt=0.0)
    with pytest.raises(ValueError, match="domain"):
        jd.Euler().density(CIR, 1.0, x0=-1.0, dt=1.0)
