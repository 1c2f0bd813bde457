"""What a notebook's user waits for, and what many model classes leave behind."""

import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import psutil

import jaxdiff as jd

from .cases import CASES
from .clock import in_new_process, once, row
from .scaling import first_dynamax_fit

README = re.search(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.S
)[1]


def saturating(steepness):
    class Saturating(jd.Diffusion):
        push: float = jd.positive()
        pull: float = jd.positive()
        sigma: float = jd.positive()

        def drift(self, x):
            return self.push * jnp.tanh(steepness * x) - self.pull * x

        def volatility(self, x):
            return self.sigma

    return Saturating


def readme():
    return once(
        lambda: (
            subprocess.run(
                [sys.executable, "-c", README], capture_output=True, check=True
            ).returncode
        )
    )[0]


def after_readme():
    """The seconds of a new model's fit and summary, and of its fit with a parameter fixed."""
    names, model = {"print": str}, saturating(2.0)
    exec(README, names)
    y = names["path"].y
    return (
        once(lambda: str(jd.fit(model, y, dt=0.25).summary()))[0],
        once(lambda: jd.fit(model, y, dt=0.25, fixed={"sigma": 0.7}))[0],
    )


def network():
    """The seconds until a drift of 301 weights has its objective, and then its gradient."""

    class Network(jd.Diffusion):
        weights: jax.Array = jd.real()
        sigma: float = jd.positive()

        def drift(self, x):
            slopes, shifts, heights = self.weights
            return heights @ jnp.tanh(slopes * x + shifts) - x

        def volatility(self, x):
            return self.sigma

    model = Network(0.1 * jax.random.normal(jax.random.key(0), (3, 100)), 0.7)
    y = CASES["well"].series(1000)
    seconds, loss = once(lambda: jd.objective(model, y, dt=0.25, noise=jd.Gaussian(0.25)))
    return seconds, once(lambda: jax.jit(jax.grad(loss))(loss.start))[0]


def classes(count=500):
    warnings.simplefilter("ignore")
    y, process = CASES["well"].series(500), psutil.Process()
    row("classes fitted", "GB", "memory maps")
    for done in range(1, count + 1):
        jd.fit(saturating(1 + done / count), y, dt=0.25)
        if done == 1 or done % 100 == 0:
            row(str(done), process.memory_info().rss / 1e9, str(len(process.memory_maps(False))))


def with_empty_cache(job):
    with tempfile.TemporaryDirectory() as os.environ["JAXDIFF_CACHE"]:
        return job()


def main(output):
    os.environ["MPLBACKEND"] = "agg"
    row(
        "dynamax's first estimates on well, s",
        in_new_process(first_dynamax_fit, CASES["well"].series(), "optax")[0],
    )
    row("README, empty cache, s", "in a later process", "then a new model", "then another fixed=")
    row(
        *with_empty_cache(lambda: (readme(), readme())),
        *with_empty_cache(lambda: in_new_process(after_readme)),
    )
    row("a network's objective, s", "its gradient, s")
    row(*with_empty_cache(lambda: in_new_process(network)))
    with_empty_cache(lambda: in_new_process(classes))
