"""The equation that users read is the one that is fitted."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest

import jaxdiff as jd

CATALOGUE = [
    value
    for value in vars(jd).values()
    if isinstance(value, type) and issubclass(value, jd.Diffusion) and value is not jd.Diffusion
]
MANUAL = (Path(__file__).parents[2] / "docs/models.md").read_text(encoding="utf-8")


def evaluate(formula, names):
    """Mathematics writes a product as a space."""
    return eval(re.sub(r"(?<=[\w)]) (?=[\w(])", " * ", formula), {"sqrt": np.sqrt}, names)


@pytest.mark.parametrize("kind", CATALOGUE, ids=lambda kind: kind.__name__)
def test_the_docstring_the_manual_and_the_code_agree(kind):
    assert f"`{kind.equation}`" in kind.__doc__
    assert f"| `{kind.__name__}` | `{kind.equation}` |" in MANUAL

    random = np.random.default_rng(0)
    values = {field.name: random.uniform(0.1, 0.9) for field in dataclasses.fields(kind)}
    model, x = kind(**values), random.uniform(0.05, 0.95, 5)
    drift, volatility = re.fullmatch(r"dX = (.*) dt \+ (.*) dW", kind.equation).groups()
    np.testing.assert_allclose(model.drift_at(x), evaluate(drift, values | {"X": x}))
    np.testing.assert_allclose(model.volatility_at(x), evaluate(volatility, values | {"X": x}))


def test_a_subclass_does_not_inherit_an_equation_that_it_changed():
    class Steeper(jd.CIR):
        def volatility(self, x):
            return self.sigma * x

    assert "sqrt" not in Steeper.equation
