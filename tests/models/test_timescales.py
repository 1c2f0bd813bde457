"""Relaxation and first-passage times, against closed forms and scipy."""

import dataclasses

import numpy as np
import pytest
from scipy import integrate, linalg, special

import jaxdiff as jd
from jaxdiff.analysis import derived
from jaxdiff.estimation.parameters import ParameterSpace


@dataclasses.dataclass
class Known:
    """As much of a fit as these times read, for a model whose values are exact."""

    model: jd.Diffusion

    def __post_init__(self):
        self.space = ParameterSpace.of(self.model, None)
        self.names = self.space.names
        self.cov = np.zeros((len(self.names),) * 2)


def relaxation_time(model):
    return derived.relaxation_time(Known(model), 0.95).estimate


def passage_time(model, level, start):
    return derived.first_passage_time(Known(model), level, start, 0.95).estimate


@pytest.mark.parametrize(
    "model",
    [
        jd.OrnsteinUhlenbeck(rate=0.7, mean=670.0, sigma=0.3),
        jd.OrnsteinUhlenbeck(rate=2e6, mean=0.0, sigma=1e-6),
        jd.CIR(rate=1.5, mean=1.0, sigma=0.5),
        jd.CIR(rate=1.0, mean=1.0, sigma=2.0),
        jd.Jacobi(rate=2.0, mean=0.3, sigma=0.8),
    ],
)
def test_a_linear_drift_relaxes_at_its_rate(model):
    assert relaxation_time(model) * model.rate == pytest.approx(1, rel=2e-3)


@pytest.mark.parametrize("sigma", [0.7, 0.25])
def test_a_double_well_relaxes_as_its_generator_says(sigma):
    x, h = np.linspace(-2.5, 2.5, 4001, retstep=True)
    rise = np.diff((x**2 - x**4 / 2) / sigma**2)
    hop = sigma**2 / (2 * h**2)
    leaving = hop * (np.append(np.exp(rise / 2), 0) + np.append(0, np.exp(-rise / 2)))
    gap = linalg.eigvalsh_tridiagonal(leaving, np.full(4000, -hop), "i", (1, 1))[0]
    found = relaxation_time(jd.DoubleWell(a=1.0, b=1.0, sigma=sigma))
    assert found * gap == pytest.approx(1, rel=2e-3)


@pytest.mark.parametrize(("level", "start"), [(1.0, 0.0), (4.0, -1.0), (0.0, 300.0), (0.1, 0.1001)])
@pytest.mark.parametrize("unit", [1.0, 1e-9])
def test_ornstein_uhlenbeck_passage_follows_siegert(level, start, unit):
    model = jd.OrnsteinUhlenbeck(rate=2.0, mean=0.0, sigma=unit * np.sqrt(2.0))
    sign = np.sign(level - start)
    area = integrate.quad(lambda u: special.erfcx(-u), sign * start, sign * level)[0]
    found = passage_time(model, level * unit, start * unit)
    assert found == pytest.approx(np.sqrt(np.pi) * area / 2, rel=1e-3)


def test_passage_without_a_stationary_law():
    assert passage_time(jd.BrownianMotion(mu=0.5, sigma=2.0), 3.0, 1.0) == pytest.approx(4, 1e-4)
    for mu in (0.0, -0.1):
        assert passage_time(jd.BrownianMotion(mu=mu, sigma=2.0), 3.0, 1.0) == np.inf
    growing = jd.GeometricBrownianMotion(mu=0.1, sigma=0.2)
    assert passage_time(growing, 2.0, 1.0) == pytest.approx(np.log(2) / 0.08, rel=1e-4)
    assert passage_time(growing, 0.5, 1.0) == np.inf


def test_passage_from_beside_a_reflecting_end():
    shape, scale = 0.5, 2.0

    def pace(x):
        density = x ** (shape - 1) * np.exp(-x / scale) / (special.gamma(shape) * scale**shape)
        return 2 * special.gammainc(shape, x / scale) / (4 * x * density)

    found = passage_time(jd.CIR(rate=1.0, mean=1.0, sigma=2.0), 3.0, 0.01)
    assert found == pytest.approx(integrate.quad(pace, 0.01, 3.0)[0], rel=1e-3)
