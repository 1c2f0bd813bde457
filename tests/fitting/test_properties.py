"""What must hold of any fit, over seeded random models, values, units, steps and noise levels."""

import dataclasses
import warnings

import jax
import numpy as np
import pytest

import jaxdiff as jd

DRAWS = 25


def log_uniform(random, low, high):
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def ornstein_uhlenbeck(random):
    return jd.OrnsteinUhlenbeck(rate=1.0, mean=random.normal(0, 10), sigma=2**0.5), 1.0


def cir(random):
    sigma = log_uniform(random, 0.2, 1.4)
    return jd.CIR(rate=1.0, mean=1.0, sigma=sigma), sigma / 2**0.5


def double_well(random):
    return jd.DoubleWell(a=random.uniform(-0.5, 1.5), b=1.0, sigma=random.uniform(0.6, 1.2)), 0.8


# The powers of length and of time in each parameter.
DIMENSIONS = {
    jd.OrnsteinUhlenbeck: {"rate": (0, -1), "mean": (1, 0), "sigma": (1, -0.5), "noise.sd": (1, 0)},
    jd.CIR: {"rate": (0, -1), "mean": (1, 0), "sigma": (0.5, -0.5)},
    jd.DoubleWell: {"a": (0, -1), "b": (-2, -1), "sigma": (1, -0.5)},
}


@dataclasses.dataclass
class Case:
    kind: type
    y: np.ndarray
    dt: float
    sd: float | None
    method: object

    def fit(self, length=1.0, time=1.0, shift=0.0):
        """The fit in other units, or else the message that explains why there is none."""
        noise = jd.Gaussian() if self.sd is None else jd.Gaussian(sd=self.sd * length)
        y = (self.y + shift) * length
        with warnings.catch_warnings():
            warnings.simplefilter("error", jd.ConvergenceWarning)
            try:
                return jd.fit(self.kind, y, dt=self.dt * time, noise=noise, method=self.method)
            except (ValueError, jd.ConvergenceWarning) as problem:
                return str(problem)


def cases(draw, method, seed):
    random = np.random.default_rng(seed)
    for number in range(DRAWS):
        model, spread = draw(random)
        dt, sd = log_uniform(random, 0.03, 1.0), spread * log_uniform(random, 0.03, 0.7)
        y = np.array(
            jd.simulate(model, jd.Gaussian(sd=sd), n=2000, dt=dt, key=jax.random.key(number)).y
        )
        y[random.random(2000) < random.choice([0, 0.2])] = np.nan
        known = sd if isinstance(method, jd.Contrast) else None
        yield Case(type(model), y, dt, known, method), random


@pytest.mark.parametrize(
    ("draw", "method"),
    [
        (ornstein_uhlenbeck, jd.Likelihood()),
        (ornstein_uhlenbeck, jd.Contrast()),
        (cir, jd.Contrast()),
        (double_well, jd.Contrast()),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_a_fit_converges_or_says_why_and_follows_its_units(draw, method):
    failures = 0
    for case, random in cases(draw, method, seed=0):
        length, time = log_uniform(random, 1e-9, 1e6), log_uniform(random, 1e-6, 1e4)
        shift = random.normal(0, 1e3) if case.kind is jd.OrnsteinUhlenbeck else 0.0
        plain, moved = case.fit(), case.fit(length, time, shift)
        if isinstance(plain, str):
            assert any(status.advice in plain for status in jd.Status if not status.converged)
            assert isinstance(moved, str)
            failures += 1
            continue
        assert np.isfinite(plain.to_frame()[["estimate", "low", "high"]]).all(axis=None)
        assert not isinstance(moved, str), moved
        for name, error in plain.std_err.items():
            if name == "noise.sd" and plain.status is jd.Status.NOISE_AT_ZERO:
                assert moved.params[name] == 0
                continue
            of_length, of_time = DIMENSIONS[case.kind][name]
            unit = length**of_length * time**of_time
            back = moved.params[name] / unit - shift * (name == "mean")
            assert back == pytest.approx(plain.params[name], abs=0.02 * error)
            assert moved.std_err[name] / unit == pytest.approx(error, rel=0.05)
    assert failures <= 2


@pytest.mark.parametrize("method", [jd.Likelihood(), jd.Contrast()], ids=["likelihood", "contrast"])
def test_series_that_are_no_diffusion_converge_or_say_why(method):
    random, rows = np.random.default_rng(0), np.arange(2000.0)
    for y in (
        random.normal(size=2000),
        random.standard_cauchy(2000),
        random.integers(0, 2, 2000),
        np.cumsum(np.cumsum(random.normal(size=2000))),
        np.exp(rows / 100),
        rows,
        np.sin(rows / 5),
        (-1) ** rows,
        1.0 * (rows > 1000),
        1.0 * (rows == 7),
    ):
        known = 0.1 * np.std(y) if isinstance(method, jd.Contrast) else None
        found = Case(jd.OrnsteinUhlenbeck, y, 1.0, known, method).fit()
        if isinstance(found, str):
            assert any(status.advice in found for status in jd.Status if not status.converged)
        else:
            assert np.isfinite(found.to_frame()[["estimate", "low", "high"]]).all(axis=None)
