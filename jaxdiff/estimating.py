"""What the compiled core asks of a method of estimation."""

import abc
import dataclasses
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from .numerics.driver import Loss, Matrix, Minimum, Vector, minimise
from .numerics.tracing import frozen
from .parameters import ParameterSpace
from .series import Series
from .sketch import Sketch
from .start import started

NO_RUNG = -1


class Problem(eqx.Module):
    """The parameters to find, with `z = 0` at their start, and the data to find them from.

    Attributes:
        groundwork: What a method has worked out once, for all of its resolutions.
    """

    space: ParameterSpace
    series: Series
    sketch: Sketch
    groundwork: Any = None

    @classmethod
    def of(cls, space: ParameterSpace, series: Series) -> Self:
        sketch = sketch_of(space, series)
        start = started(*frozen((space, sketch)))
        return cls(
            dataclasses.replace(space, origin=start.origin, scale=start.scale), series, sketch
        )

    @property
    def start(self) -> Vector:
        return jnp.zeros_like(self.space.origin)


def sketch_of(space: ParameterSpace, series: Series) -> Sketch:
    return Sketch.of(series, _known_level(space, series))


def _known_level(space: ParameterSpace, series: Series) -> Float[Array, ""] | None:
    noise = space.template[1]
    if series.y_sd is not None:
        return jnp.sqrt(jnp.where(series.mask, series.y_sd**2, 0.0).sum() / series.count)
    if noise is None:
        return jnp.zeros(())
    return None if space.is_noise.any() else noise.level


class Assessment(NamedTuple):
    """What a criterion knows at its minimum.

    Attributes:
        hessian: The Hessian of the mean loss in the parameters, scaled to `z`. That in `z` itself
            differs against an end of a range, where it mistakes the loss's slope for curvature.
        gradient_cov: The covariance of its gradient; `hessian / count` for a true likelihood.
        status: `CONVERGED`, or what the method found wrong, such as `UNRESOLVED`.
        method: The method, with the choices that it made as arrays. Its leaves must have the
            same shapes at every resolution, so that retried members can join their batch.
        loglik: The total log-likelihood, if there is one.
        edge_se: Where the noise level is at zero, the standard error of its square; else NaN.
            The core then treats `noise.sd` as fixed, whatever the matrices hold for it.
    """

    hessian: Matrix
    gradient_cov: Matrix
    status: Int[Array, ""]
    method: "Method"
    loglik: Float[Array, ""] | None = None
    edge_se: Float[Array, ""] | float = float("nan")


class Criterion(Loss):
    """A method's loss for one problem, with every choice from the data frozen."""

    @abc.abstractmethod
    def assess(self, z: Vector, cov: str) -> Assessment:
        """Assess the minimum `z`, for a covariance of the kind `cov`."""


class Method(eqx.Module):
    """A way to estimate. Subclassing it is private.

    Attributes:
        rung: Its resolution, on a ladder from cheap to dear. Each rung is a program of its own.
    """

    rung: eqx.AbstractVar[int]

    @property
    def covariances(self) -> tuple[str, ...]:
        """The values that `cov` may take, the default first."""
        return ("sandwich",)

    @property
    def outlier_share(self) -> float:
        """The share of the observations that may lie where the model cannot put them."""
        return 0.0

    def footprint(self, space: ParameterSpace, rows: int) -> int:
        """About the working memory of one fit to `rows` padded observations, in bytes."""
        return 2**20 + 512 * rows

    def adapted(self, space: ParameterSpace, series: Series) -> tuple["Method", Series]:
        """Refuse or rearrange the input before compilation. It may be traced, or a batch."""
        return self, series

    @property
    def choices(self) -> dict[str, str]:
        """What a single fit's method chose, in plain words."""
        return {}

    def fallback(self) -> Self | None:
        """One finer resolution, to compile in beside this one where a call cannot be retried."""
        return None

    def check_has_loss(self, space: ParameterSpace) -> None:
        """Raise if the estimate is not the minimiser of `criterion`."""

    @property
    def fills_a_core(self) -> bool:
        """Whether one fit keeps a CPU core so busy that a batch would only slow it down."""
        return False

    def routed(self, problem: Problem) -> tuple[Problem, Int[np.ndarray, "*batch"]]:
        """Outside tracing: the problem with its groundwork, and the rung to try first."""
        return problem, np.full(problem.series.dt.shape, self.rung)

    @abc.abstractmethod
    def next_rung(self, found: Any) -> Int[np.ndarray, "*batch"] | int:
        """Where to retry a fit that was `UNRESOLVED`, or `NO_RUNG`. `found` is its `method`."""

    @abc.abstractmethod
    def at_rung(self, rung: int) -> Self: ...

    @abc.abstractmethod
    def criterion(self, problem: Problem, z: Vector) -> Criterion:
        """The loss, with its nodes and tuning chosen for parameters near `z`."""

    def solve(
        self, problem: Problem, optimizer: optax.GradientTransformation | None
    ) -> tuple[Criterion, Minimum]:
        criterion = self.criterion(problem, problem.start)
        return criterion, minimise(criterion, problem.start, optimizer)
