"""The contrast of a batch, as the search sees it."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ...numerics.compiling import for_active
from ...numerics.linear import solve_positive
from ...numerics.optimise import Local, Mask, Minimum, Vectors
from ...numerics.tracing import array_module, is_traced, on_host, possibly
from ...status import Status
from ..method import Assessment, Criterion, Information, Schedule
from ..problem import Problem
from ..screening import first_fault
from .distance import Comparison, Distance
from .equations import Equations, best_instruments
from .hansen import hansen_statistic
from .spectrum import Moments, empirical_moments
from .tuning import Nodes, Resolution

_TOLERATED_SHIFT = 0.1  # standard errors by which a numerical error may move an estimate
_TOGETHER = 16  # members whose waves fit a core's cache


class _Reading(NamedTuple):
    """A series, read once. `fixed` is the deconvolved data, or for unknown noise, instruments."""

    nodes: Nodes
    moments: Moments
    report: Any
    diverges: Bool[Array, ""]
    fixed: Any = None


class ContrastCriterion(Criterion):
    method: Any
    reading: Any = None

    @property
    def rounds(self) -> int:
        """Unknown noise takes a second round, with instruments from the first."""
        return 1 + int(self.problem.space.is_noise.any())

    def first(self, z: Vectors, active: Mask) -> Schedule:
        return {self.method.resolutions[0]: active}

    def placed(self, resolution: Resolution, z: Vectors, active: Mask) -> Self:
        if self.reading is None or self.reading.nodes.resolution != resolution:
            together = _TOGETHER if resolution == self.method.resolutions[0] else 1
            reading = _read(active, together, self.problem, self.method, resolution)
            self = self._replace(reading=reading)
        if not self.problem.space.is_noise.any():
            return self
        fixed = self._run(_instruments, z, active)
        return self._replace(reading=self.reading._replace(fixed=fixed))

    def settled(self, z: Vectors, active: Mask) -> Self:
        for resolution in self.method.resolutions:
            self = self.placed(resolution, z, active)
            if is_traced(self, z) or not possibly(self._run(_information, z, active)[1]):
                break
        return self

    def fault_at(self, z: Vectors, active: Mask) -> Int[Array, " members"]:
        code = super().fault_at(z, active)
        return array_module(code, self).where(self.reading.diverges, int(Status.NO_CONTRAST), code)

    def _run(self, program: Any, z: Vectors, active: Mask) -> Any:
        # Few members need a finer resolution, so there each runs alone.
        together = _TOGETHER if self.reading.nodes.resolution == self.method.resolutions[0] else 1
        known = self.problem, self.method.transition, self.reading
        return on_host(program(active, together, *known, z))

    def value(self, z: Vectors, active: Mask) -> Float[Array, " members"]:
        return self._run(_value, z, active)

    def local(self, z: Vectors, active: Mask) -> Local:
        return self._run(_local, z, active)

    def information(self, z: Vectors, active: Mask) -> Information:
        return self._run(_information, z, active)[0]

    def assess(
        self, minimum: Minimum, active: Mask, wanted: Mask, free: Any = True
    ) -> tuple[Assessment, Schedule]:
        information, coarse = self._run(_information, minimum.z, active)
        report, diverges = on_host(self.reading[2:4])
        status = first_fault({Status.NO_CONTRAST: diverges, Status.UNRESOLVED: coarse})
        finer = [r for r in self.method.resolutions if r.cost > self.reading.nodes.resolution.cost]
        further = dict.fromkeys(finer[:1], active & coarse & ~diverges)
        return Assessment(information, status, report), further

    def hansen(self, active: Mask) -> tuple[Array, Array, Array]:
        """Hansen's test of the model at the start."""
        return _hansen(active, _TOGETHER, self.problem, self.method, self.method.resolutions[1])


def _comparison(problem: Problem, transition: Any, reading: _Reading) -> Comparison:
    return Comparison(problem.space, problem.series, reading.nodes, reading.moments, transition)


def _loss(problem: Problem, transition: Any, reading: _Reading) -> Distance | Equations:
    comparison = _comparison(problem, transition, reading)
    if problem.space.is_noise.any():
        return Equations(comparison, reading.fixed)
    return Distance(comparison, *reading.fixed)


def _reading(problem: Problem, method: Any, resolution: Resolution) -> _Reading:
    nodes, report, diverges = method.tuned(problem, resolution)
    reading = _Reading(nodes, empirical_moments(problem.series, nodes), report, diverges)
    if problem.space.is_noise.any():
        return reading
    comparison = _comparison(problem, method.transition, reading)
    return reading._replace(fixed=comparison.observed(problem.start, reading.moments))


_read = for_active(_reading)


@for_active
def _instruments(problem: Problem, transition: Any, reading: _Reading, z: Array) -> Array:
    # Near zero noise, the equations' slopes in its logarithm vanish.
    z = jnp.where(problem.space.is_noise, jnp.maximum(z, -1.5), z)
    return best_instruments(_comparison(problem, transition, reading), problem.pilot, z)


@for_active
def _value(problem: Problem, transition: Any, reading: _Reading, z: Array) -> Array:
    return problem.series.count * _loss(problem, transition, reading).loss(z)


@for_active
def _local(problem: Problem, transition: Any, reading: _Reading, z: Array) -> tuple:
    found = _loss(problem, transition, reading).local(z)
    return tuple(problem.series.count * part for part in found)


@for_active
def _information(
    problem: Problem, transition: Any, reading: _Reading, z: Array
) -> tuple[Information, Array]:
    """And whether a numerical error could move an estimate too far."""
    count, found = problem.series.count, _loss(problem, transition, reading).curvature(z)
    # Forced, since a gross numerical error can itself make the Hessian indefinite.
    inverse = solve_positive(found.hessian, jnp.eye(len(z)), force=True)
    errors = jnp.sqrt(jnp.diag(inverse @ found.gradient_cov @ inverse))
    shifts = inverse @ found.pushes / errors[:, None]
    value, gradient, stand_in, hessian = (count * part for part in found[:4])
    variance, coarse = count**2 * found.gradient_cov, (jnp.abs(shifts) > _TOLERATED_SHIFT).any()
    return Information(value, gradient, stand_in, hessian, variance, jnp.ones(())), coarse


@for_active
def _hansen(problem: Problem, method: Any, resolution: Resolution) -> tuple:
    comparison = _comparison(problem, method.transition, _reading(problem, method, resolution))
    return hansen_statistic(comparison, problem.pilot, jnp.asarray(problem.start))
