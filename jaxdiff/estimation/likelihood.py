"""Maximum likelihood, as a method of estimation."""

import dataclasses
from typing import Literal

import equinox as eqx
import jax
import numpy as np

from ..numerics.optimise import Mask
from ..numerics.tracing import array_module, is_traced
from ..series import Series
from ..transitions import Exact, Transition
from .findings import Findings
from .method import Method
from .parameters import ParameterSpace
from .problem import Problem
from .refining import NegativeLoglik

EXACT = 1e-7  # of the data's spread: the noise that stands in for none
_TRUE = Exact()
_FIRST_STATES = "flat law (conditional on the first observation)", "stationary law"


class Likelihood(Method):
    """Maximum likelihood, by a filter that integrates over the hidden state numerically.

    The library chooses the filter's nodes, and checks them against finer ones at the estimate.
    Passing a fit's `method` to another fit starts from its choice, which helps under `jax.jit`.

    Args:
        transition: `Exact()`, or an approximation to study: `Hermite(...)` or `Euler()`.
        initial: The law of the first state, `"stationary"` or `"flat"`. A flat law makes the
            likelihood conditional on the first observation. By default it is stationary if
            there is noise, the model has such a law, and the first values are plausible under it.

    Attributes:
        found: On a fit's `method`, what was chosen and measured: see `Findings`.
    """

    transition: Transition = _TRUE
    _: dataclasses.KW_ONLY
    initial: Literal["stationary", "flat"] | None = eqx.field(default=None, static=True)
    found: Findings | None = None

    def __check_init__(self) -> None:
        if not isinstance(self.transition, Transition):
            raise TypeError(
                f"`transition` is {self.transition!r}. Pass jd.Exact(), jd.Hermite() or jd.Euler()."
            )
        if self.initial not in (None, "stationary", "flat"):
            raise ValueError(f"initial = {self.initial!r}. Give 'stationary', 'flat' or None.")

    @property
    def covariances(self) -> tuple[str, ...]:
        return ("sandwich", "hessian")

    @property
    def has_likelihood(self) -> bool:
        return True

    @property
    def choices(self) -> dict[str, str]:
        if self.found is None:
            return {}
        accuracy = f", accurate to {self.found.error:.0e}" * bool(self.found.error > 0)
        return {
            "filter": f"{self.found.filter}{accuracy}",
            "first state": _FIRST_STATES[bool(self.found.stationary)],
        }

    def repeated(self) -> "Likelihood":
        """The settings that give a single fit's own log-likelihood again."""
        if self.found is None:
            return self
        return dataclasses.replace(self, initial="stationary" if self.found.stationary else "flat")

    def footprint(self, space: ParameterSpace, rows: int) -> int:
        # A core takes the members one by one, and so needs room for one block of nodes in all.
        block = 0 if jax.default_backend() == "cpu" or space.template[0].is_linear else 2**21
        return (1 + len(space.names)) * (rows * 96 + block)

    def adapted(self, space: ParameterSpace, series: Series) -> tuple[Method, Series]:
        is_plain = series.steps is not None and series.y.ndim == 1 and not is_traced(series)
        ties = is_plain and (series.gaps[1:] == 0) & (np.abs(np.diff(series.y)) > 0)
        if space.template[1] is None and np.any(ties):
            raise ValueError(
                "Two observations at the same time differ, which takes noise. Fit with "
                "noise=Gaussian(), or keep one observation for each time."
            )
        if "y_sd" in series.inputs:
            xp = array_module(series)
            least = EXACT * xp.nanstd(series.y, axis=-1, keepdims=True)
            y_sd = xp.where(series.inputs["y_sd"] == 0, least, series.inputs["y_sd"])
            series = series._replace(inputs=series.inputs | {"y_sd": y_sd})
        return self, series

    def criterion(self, problem: Problem, active: Mask) -> NegativeLoglik:
        return NegativeLoglik.of(self, problem, active)
