"""Maximum likelihood, as a method of estimation."""

import dataclasses
from typing import Any, Literal, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from ..estimating import Method, Problem
from ..numerics.compiling import compiled
from ..numerics.driver import Minimum, Vector
from ..numerics.tracing import frozen, is_traced
from ..parameters import ParameterSpace
from ..series import Series
from ..transitions import Exact, Transition
from .criterion import NegativeLoglik
from .initial import Initial
from .kalman import Kalman
from .ladder import Layout, Survey, general_rung, ladder
from .search import search
from .track import Errors, Track

_EXACT = Exact()
_FIRST_STATES = "flat law (conditional on the first observation)", "stationary law"


class Findings(NamedTuple):
    """What a fit chose and measured.

    Attributes:
        stationary: Whether the first state has the stationary law, rather than a flat one.
        error: How much the log-likelihood changes on finer nodes.
        rung: The index of the layout of nodes that was used.
        wanted: The index of the layout to try next.
    """

    stationary: Bool[Array, "*batch"]
    error: Float[Array, "*batch"]
    rung: Int[Array, "*batch"]
    wanted: Int[Array, "*batch"]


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
        traced = is_traced(space, series)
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

    def routed(self, problem: Problem) -> Self:
        if self.initial == "stationary" and not _has_stationary_law(problem.space):
            raise ValueError(
                "This model has no stationary law. Leave `initial` out, or give 'flat'."
            )
        if not self.chooses:
            return self
        return dataclasses.replace(self, rung=int(_first_suitable(self, problem)))

    def refined(self, found: Any) -> Self | None:
        rung = int(found.found.wanted)
        return dataclasses.replace(self, rung=rung) if rung < len(self.layouts) else None

    def with_findings(self, **findings: Array) -> Self:
        return dataclasses.replace(self, found=Findings(rung=jnp.array(self.rung), **findings))

    def criterion(self, problem: Problem, z: Vector) -> NegativeLoglik:
        space, track = problem.space, Track.of(problem.series)
        (model, noise), rows, sketch = frozen((space.unpack(z), track, problem.sketch))
        errors = None if noise is None else Errors(noise)
        initial = Initial.about(model, sketch, self.initial == "stationary")
        if self.found is not None:
            initial = initial._replace(stationary=self.found.stationary)
        elif self.initial is None and errors is not None:
            initial = initial.decided(model, errors, rows, sketch.rate)
        survey = Survey.of(model, errors, rows, initial, sketch) if self.chooses else None
        return NegativeLoglik(track.observed.sum(), self, space, track, sketch, initial, survey)

    def solve(
        self, problem: Problem, optimizer: optax.GradientTransformation | None
    ) -> tuple[NegativeLoglik, Minimum]:
        criterion = self.criterion(problem, problem.start)
        # With no start, a member that needs another layout leaves the optimiser's loop at once.
        suitable = frozen(criterion).suitable(problem.start)[self.rung]
        minimum = search(criterion, jnp.where(suitable, problem.start, jnp.nan), optimizer)
        return criterion, minimum


@compiled
def _has_stationary_law(space: ParameterSpace) -> Bool[Array, ""]:
    # A fault in the input leaves no start to judge by, and is reported as itself.
    law = space.unpack(jnp.zeros_like(space.origin))[0].stationary()
    return law.exists | jnp.isnan(space.origin).any()


@compiled
def _first_suitable(method: Likelihood, problem: Problem) -> Int[Array, ""]:
    return method.criterion(problem, problem.start).next_rung(problem.start, method.rung)


def _refuse_contradictions(series: Series) -> None:
    if series.steps is None:
        return
    repeated = np.asarray(series.steps)[:, 1:] == 0
    if (repeated & (np.abs(np.diff(series.y)) > 0)).any():
        raise ValueError(
            "Two observations at the same time differ, which takes noise. Fit with "
            "noise=Gaussian(), or keep one observation for each time."
        )
