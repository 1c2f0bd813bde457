"""What the search asks of a method of estimation."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
from jaxtyping import Array, Float, Int

from ..numerics.optimise import TOLERANCE, Loss, Mask, Minimum, Vectors
from ..numerics.tracing import array_module
from ..series import Series
from ..status import Status
from .parameters import ParameterSpace
from .problem import Problem
from .screening import first_fault

Matrices = Float[Array, "members p p"]


# The members to solve at each resolution: static sizes, of which the finer have the higher `cost`.
Schedule = dict[Any, Mask]


class Information(NamedTuple):
    """A criterion about a point, on the scale of a negative log-likelihood.

    Attributes:
        curvature: The stand-in for the Hessian that the optimiser uses.
        hessian: In the problem's `powers` of the parameters, scaled to `z`. That in `z` itself
            differs against an end of a range, where it mistakes the loss's slope for curvature.
        variance: That of the gradient, as measured from the data.
        trust: The weight of that measurement, against the Hessian that a true model gives.
    """

    value: Float[Array, " members"]
    gradient: Vectors
    curvature: Matrices
    hessian: Matrices
    variance: Matrices
    trust: Float[Array, " members"]


class Assessment(NamedTuple):
    """What a criterion knows at its minimum.

    Attributes:
        status: `CONVERGED`, or what the method found wrong, such as `UNRESOLVED`.
        method: The method, with its choices as arrays whose shapes are alike at every resolution.
    """

    information: Information
    status: Int[Array, " members"]
    method: "Method"


class Criterion(Loss):
    """A method's loss for a problem. It can be evaluated once it has been `placed`."""

    problem: Problem
    closeness: ClassVar[float] = TOLERANCE  # the most that `minimise` is given as its tolerance

    @property
    def rounds(self) -> int:
        """How often to place it and minimise, before an assessment."""
        return 1

    @property
    def starts(self) -> int:
        """Two if it may offer a `second_start`."""
        return 1

    @abc.abstractmethod
    def first(self, z: Vectors, active: Mask) -> Schedule:
        """The resolutions to try first."""

    @abc.abstractmethod
    def placed(self, resolution: Any, z: Vectors, active: Mask) -> Self:
        """The criterion at a resolution, with nodes and tuning for parameters near `z`."""

    def following(self, z: Vectors, active: Mask) -> Self:
        """The placed criterion, with any nodes that suit only nearby parameters moved to `z`."""
        return self

    @abc.abstractmethod
    def settled(self, z: Vectors, active: Mask) -> Self:
        """For a batch of one: the criterion placed at a resolution that is fine enough at `z`."""

    def fault_at(self, z: Vectors, active: Mask) -> Int[Array, " members"]:
        """The status of a placed criterion that cannot be minimised from `z`."""
        value = self.value(z, active)
        return first_fault({Status.BAD_START: ~array_module(value).isfinite(value)})

    @abc.abstractmethod
    def information(self, z: Vectors, active: Mask) -> Information: ...

    @abc.abstractmethod
    def assess(
        self, minimum: Minimum, active: Mask, wanted: Mask, free: Any = True
    ) -> tuple[Assessment, Schedule]:
        """Measure the numerical error, and say where to go on with members that need it.

        The information need be whole only for members that are `wanted` and go no further.
        """

    def second_start(self, minimum: Minimum, active: Mask) -> tuple[Vectors, Mask] | None:
        """Where a lower minimum may be found, and for which members."""
        return None


class Method(eqx.Module):
    """A way to estimate: settings, and on a fit, what was chosen. Subclassing it is private."""

    @property
    def covariances(self) -> tuple[str, ...]:
        """The values that `cov` may take, the default first."""
        return ("sandwich",)

    @property
    def outlier_share(self) -> float:
        """The share of the observations that may lie where the model cannot put them."""
        return 0.0

    @property
    def has_likelihood(self) -> bool:
        return False

    @property
    def choices(self) -> dict[str, str]:
        """What a single fit's method chose, in plain words."""
        return {}

    @abc.abstractmethod
    def footprint(self, space: ParameterSpace, rows: int) -> int:
        """About the working memory of one fit to `rows` padded observations, in bytes."""

    def adapted(self, space: ParameterSpace, series: Series) -> tuple["Method", Series]:
        """Refuse or rearrange the input, which may be traced or a batch, before compiling."""
        return self, series

    def check_has_loss(self, space: ParameterSpace) -> None:
        """Raise if the estimate is not the minimiser of `criterion`."""

    @abc.abstractmethod
    def criterion(self, problem: Problem, active: Mask) -> Criterion: ...
