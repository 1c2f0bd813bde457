"""Maximum likelihood, as a method of estimation."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Int

from ..estimating import NO_RUNG, Method, Problem
from ..numerics.compiling import compiled, compiled_for_each
from ..numerics.driver import Minimum, Vector
from ..numerics.tracing import frozen, is_staged, is_traced
from ..parameters import ParameterSpace
from ..series import Series
from ..transitions import Exact, Transition
from .criterion import Findings, NegativeLoglik
from .demands import Demands, Survey
from .initial import Initial
from .kalman import Kalman
from .ladder import Layout, first_suitable, general_rung, ladder, next_suitable
from .search import search
from .track import Errors, Track

_EXACT = Exact()
_FIRST_STATES = "flat law (conditional on the first observation)", "stationary law"


class _Groundwork(NamedTuple):
    """What every layout shares. There is a survey only if there are layouts to choose from."""

    stationary: Bool[Array, ""] | bool
    survey: Survey | None
    demands: Demands | None


class Likelihood(Method):
    """Maximum likelihood, by a filter that integrates over the hidden state numerically.

    The library chooses the filter's nodes, and checks them against finer ones at the estimate.
    Passing a fit's `method` to another fit reuses its choice, which helps under `jax.jit`.

    Args:
        transition: `Exact()`, or an approximation to study: `Hermite(...)` or `Euler()`.
        initial: The law of the first state, `"stationary"` or `"flat"`. A flat law makes the
            likelihood conditional on the first observation. By default it is stationary if
            there is noise, the model has such a law, and the first values are plausible under it.

    Attributes:
        found: On a fit's `method`, what was chosen and measured: see `Findings`.
    """

    transition: Transition = _EXACT
    _: dataclasses.KW_ONLY
    initial: Literal["stationary", "flat"] | None = eqx.field(default=None, static=True)
    found: Findings | None = None
    rung: int = eqx.field(default=0, static=True, repr=False)
    can_retry: bool = eqx.field(default=True, static=True, repr=False)
    layouts: tuple[Layout, ...] = eqx.field(default=(), static=True, repr=False)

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
    def chooses(self) -> bool:
        """Whether layouts that look unsuitable are passed over."""
        return self.can_retry and len(self.layouts) > 1 and isinstance(self.transition, Exact)

    @property
    def choices(self) -> dict[str, str]:
        if self.found is None:
            return {}
        accuracy = f", accurate to {self.found.error:.0e}" * bool(self.found.error > 0)
        return {
            "filter": f"{self.layouts[int(self.found.rung)]}{accuracy}",
            "first state": _FIRST_STATES[bool(self.found.stationary)],
        }

    def footprint(self, space: ParameterSpace, rows: int) -> int:
        layout = self.layouts[self.rung]
        return (1 + len(space.names)) * (rows * 96 + (not isinstance(layout, Kalman)) * 2**21)

    def adapted(self, space: ParameterSpace, series: Series) -> tuple[Method, Series]:
        traced = is_staged(space, series)
        layouts = ladder(*space.template, self.transition, series)
        rung = general_rung(layouts) if traced else 0
        if (
            self.found is not None
            and not is_traced(self.found)
            and len(self.layouts) == len(layouts)
        ):
            rung = int(np.max(self.found.rung))
        if space.template[1] is None and not traced and series.y.ndim == 2:
            _refuse_contradictions(series)
        settings: dict[str, Any] = {"rung": rung, "layouts": layouts, "can_retry": not traced}
        return dataclasses.replace(self, found=None, **settings), series

    @property
    def fills_a_core(self) -> bool:
        return not isinstance(self.layouts[self.rung], Kalman)

    def routed(self, problem: Problem) -> tuple[Problem, Int[np.ndarray, "*batch"]]:
        is_batch = problem.series.dt.ndim > 0
        if self.initial == "stationary" and not (is_batch or _has_stationary_law(problem.space)):
            raise ValueError(
                "This model has no stationary law. Leave `initial` out, or give 'flat'."
            )
        if not self.chooses:
            return super().routed(problem)
        groundwork = (_groundwork_of_each if is_batch else _groundwork_of_one)(self, problem)
        rung = first_suitable(self.layouts, groundwork.demands, self.rung)
        return dataclasses.replace(problem, groundwork=groundwork), rung

    def next_rung(self, found: Any) -> Int[np.ndarray, "*batch"] | int:
        return self.rung_after(found.found)

    def rung_after(self, findings: Findings) -> Int[np.ndarray, "*batch"] | int:
        if self.rung + 1 == len(self.layouts):
            return NO_RUNG
        if findings.demands is None:
            return self.rung + 1
        return next_suitable(self.layouts, findings.demands, self.rung)

    def at_rung(self, rung: int) -> Self:
        return dataclasses.replace(self, rung=rung)

    def criterion(self, problem: Problem, z: Vector) -> NegativeLoglik:
        space, track, sketch = problem.space, Track.of(problem.series), problem.sketch
        stationary, survey, _ = problem.groundwork or _groundwork(self, problem, z)
        initial = Initial.about(frozen(space.unpack(z)[0]), frozen(sketch), stationary)
        return NegativeLoglik(track.observed.sum(), self, space, track, sketch, initial, survey)

    def solve(
        self, problem: Problem, optimizer: optax.GradientTransformation | None
    ) -> tuple[NegativeLoglik, Minimum]:
        return search(self.criterion(problem, problem.start), problem.start, optimizer)


def _groundwork(method: Likelihood, problem: Problem, z: Vector | None = None) -> _Groundwork:
    problem, z = frozen((problem, problem.start if z is None else z))
    (model, noise), track, sketch = (
        problem.space.unpack(z),
        Track.of(problem.series),
        problem.sketch,
    )
    errors = None if noise is None else Errors(noise)
    initial = Initial.about(model, sketch, method.initial == "stationary")
    if method.found is not None:
        initial = initial._replace(stationary=method.found.stationary)
    elif method.initial is None and errors is not None:
        initial = initial.decided(model, errors, track, sketch.rate)
    if not method.chooses:
        return _Groundwork(initial.stationary, None, None)
    survey = Survey.of(model, errors, track, initial, sketch)
    return _Groundwork(initial.stationary, survey, Demands.of(model, errors, track, survey))


_groundwork_of_one: Callable = compiled(_groundwork)
_groundwork_of_each = compiled_for_each(_groundwork, False, True)


@compiled
def _has_stationary_law(space: ParameterSpace) -> Bool[Array, ""]:
    # A fault in the input leaves no start to judge by, and is reported as itself.
    law = space.unpack(jnp.zeros_like(space.origin))[0].stationary()
    return law.exists | jnp.isnan(space.origin).any()


def _refuse_contradictions(series: Series) -> None:
    if series.steps is None:
        return
    repeated = np.asarray(series.steps)[:, 1:] == 0
    if (repeated & (np.abs(np.diff(series.y)) > 0)).any():
        raise ValueError(
            "Two observations at the same time differ, which takes noise. Fit with "
            "noise=Gaussian(), or keep one observation for each time."
        )
