"""Compiling is most of the tests' time, so they share their fits, and their programs on disk."""

import os
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import jaxdiff as jd
from jaxdiff.numerics import program

os.environ.setdefault("JAXDIFF_CACHE", str(Path(__file__).parents[1] / ".jaxdiff_cache"))
# The tests' own programs, and those of the manual, compile as quickly as the library's.
_FLAGS = [f"--{name}={str(value).lower()}" for name, value in program._OPTIONS.items()]
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))


def quickly_jitted(function):
    """For a large program that runs once: compiled as hastily as the library compiles its own."""
    options = program._OPTIONS | program._FOR_ONE | program._HASTY
    return jax.jit(function, compiler_options=options if jax.default_backend() == "cpu" else {})


@pytest.fixture(scope="session")
def simulated():
    """A function that gives 2000 points of an Ornstein–Uhlenbeck process."""

    def draw(seed, rate=1.0, mean=5.0, sigma=1.0, sd=0.25, times=None):
        times = np.arange(2000) / 12 if times is None else times
        model = jd.OrnsteinUhlenbeck(rate=rate, mean=mean, sigma=sigma)
        path = jd.simulate(model, jd.Gaussian(sd=sd), times=times, key=jax.random.key(seed))
        return np.array(path.y)

    return draw


@pytest.fixture(scope="session")
def monthly(simulated):
    index = pd.date_range("1850", periods=2000, freq="MS")
    return pd.Series(simulated(0), index, name="<b>US$ per A$</b>")


@pytest.fixture(scope="session")
def fit(monthly):
    return jd.fit(jd.OrnsteinUhlenbeck, monthly)


@pytest.fixture(scope="session")
def blind(monthly):
    """The fit that ignores the noise."""
    return jd.fit(jd.OrnsteinUhlenbeck, monthly, noise=None)


@pytest.fixture(scope="session")
def contrast(monthly):
    return jd.fit(jd.OrnsteinUhlenbeck, monthly, noise=jd.Gaussian(sd=0.25), method=jd.Contrast())


@pytest.fixture
def canvas():
    plt.switch_backend("agg")
    yield
    plt.close("all")
