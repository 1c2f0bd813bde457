"""Choosing a filter for each member of a batch, and refining it until its error is small."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jaxtyping import Array, Float

from ..filters.adaptive import Adaptive
from ..filters.base import ExactFilter
from ..filters.closed_form import ClosedForm
from ..filters.initial import is_plausible
from ..filters.kalman import Kalman
from ..filters.layout import MOST_NODES
from ..filters.point_mass import PointMass
from ..filters.posterior import Posterior
from ..filters.refinement import Ladder, lattice_needed, nodes_needed
from ..formulas import Formulas
from ..models.speed import SpeedMeasure
from ..models.table import Table, tabulate
from ..numerics.batching import broadcast, take
from ..numerics.compiling import for_active, for_each
from ..numerics.optimise import NEAR_ENOUGH, ONE, Mask, Minimum, Vectors, decrements
from ..numerics.tracing import array_module, frozen, is_traced, on_host, possibly
from ..observations import Gaussian
from ..observations.additive import Additive
from ..status import Status
from ..transitions import Exact
from .filtered import Filtered, time_gaps
from .findings import Findings
from .method import Assessment, Schedule
from .problem import Problem
from .search import merged, restricted

TOLERANCE = 0.005  # in the log-likelihood of 2000 observations
_ROUGH = 20  # tolerances of error, up to which a filter can lead the search from its start
_OUTGROWN = 1.4  # times the nodes that there are: the trapezoid rule then errs by 1% in a row
_TRUSTED = 3.0  # units of z, at first: a positive parameter may grow fourfold on one layout
_HOPELESS = 30.0  # a second start's fall of log-likelihood, beyond which it is not worth a search


def is_linear_gaussian(problem: Problem) -> bool:
    model, noise = problem.space.template
    drift, volatility = problem.model.degrees[:2]
    linear = drift <= 1 and volatility == 0 and model.support.is_line
    return linear and (noise is None or type(noise) is Gaussian)


class NegativeLoglik(Filtered):
    """The likelihood's criterion."""

    closeness = 2e-3  # a pass is dear, and the last step still ends within 0.01 standard errors

    @classmethod
    def of(cls, method: Any, problem: Problem, active: Mask) -> Self:
        series, xp = problem.series.from_first_observations(), array_module(problem)
        problem = problem._replace(series=series, pilot=frozen(problem.pilot))
        stationary: Any = np.full(len(active), method.initial == "stationary")
        given = None if method.found is None or is_traced(method.found) else method.found.filter
        settings = broadcast(dataclasses.replace(method, found=None), len(active))
        self = cls(problem, settings, stationary, frozen(time_gaps(series)), series, given)
        if method.initial == "flat" or (method.initial is None and problem.noise is None):
            return self
        model, noise = frozen(problem.at(problem.start))
        (wide,) = tabulate(model, (self._wide_mesh(problem.start),))
        if method.initial is None:
            pooled = xp is not np or bool((series.first & series.mask).sum(1).max() > 1)
            found = _plausible(active, 1, wide, noise, frozen(series), problem.pilot.rate, pooled)
            return self._replace(stationary=on_host(found))
        is_one_fit = method.found is None and problem.space.names and xp is np and len(active) == 1
        if is_one_fit and active[0] and not _has_stationary_law(wide)[0]:
            raise ValueError(
                "This model has no stationary law. Leave `initial` out, or give 'flat'."
            )
        return self

    @property
    def ladder(self) -> Ladder:
        model, noise = self.problem.space.template
        smooth = noise is not None and noise.is_smooth
        continuous = noise is not None and not noise.has_jumps
        exact = isinstance(self.method.transition, Exact)
        return Ladder(noise is not None, smooth, continuous, exact, model.support.bounded)

    @property
    def tolerance(self) -> Float[Array, " members"]:
        count = self.problem.series.count
        return TOLERANCE * array_module(count).maximum(count / 2000, 1.0)

    def first(self, z: Vectors, active: Mask) -> Schedule:
        series, given = self.problem.series, self.given if self._admits(self.given) else None
        if is_linear_gaussian(self.problem) and self.ladder.exact:
            plain = series.steps is None and not series.inputs and series.is_complete
            return {Kalman(plain and not series.first[:, 1:].any()): active}
        is_known = self.problem.space.template[0].has_closed_form and self.ladder.exact
        if is_known and not self.ladder.noisy and self.method.initial != "stationary":
            return {ClosedForm(): active}
        if given or is_traced(self, z, active) or not active.any():
            return {given or self.ladder.fixed[0]: active}
        return self.resolved(self._suggested(z, active), z, _ROUGH)[0]

    def _suggested(self, z: Vectors, active: Mask) -> Schedule:
        asked = self.placed(PointMass(64), z, active).survey
        return _grouped(active, lambda i: [self.ladder.first(take(asked, i))])

    def _admits(self, given: Any) -> bool:
        """Whether another fit's filter suits this kind of problem."""
        if isinstance(given, PointMass):
            return self.ladder.continuous and self.ladder.exact
        if not isinstance(given, Adaptive) or (given.nodes == 1 and self.ladder.noisy):
            return False
        return self.ladder.exact or given == Adaptive(given.nodes, walls=self.ladder.bounded)

    def resolved(self, pending: Schedule, z: Vectors, slack: float = 1.0) -> tuple[Schedule, Array]:
        """Refine until the error at `z` is within `slack` tolerances; and the loss, or NaN."""
        settled: Schedule = {}
        loss: Any = np.nan
        xp = array_module(self, z, list(pending.values()))
        while pending:
            used = min(pending, key=lambda used: used.cost)
            members, further = pending.pop(used), Schedule()
            # A chain is a proper process however coarse, so a search may start on one unchecked.
            if slack == 1 or not used.lattice:
                placed = self.placed(used, z, members)
                value = placed.value(z, members)
                error, further = placed.measure(frozen(z), frozen(value), members, slack)
                loss = xp.where(members & (error <= slack * self.tolerance), value, loss)
            leaving: Any = functools.reduce(xp.logical_or, further.values(), np.zeros(len(z), bool))
            settled = merged(settled, restricted({used: members}, ~leaving))
            pending = merged(pending, further)
        return settled, loss

    def measure(
        self, z: Vectors, value: Array, active: Mask, slack: float = 1.0
    ) -> tuple[Array, Schedule]:
        """How far finer filters move the loss, and which follows where that is too far."""
        xp = array_module(self, z, value, active)
        tolerance = slack * frozen(self.tolerance)
        still = frozen(self)
        active = active & xp.isfinite(value)
        if isinstance(self.filter, ExactFilter):
            return xp.zeros(len(z)), {}
        # Where no lattice carries the steps, the expansion's last terms bound its error.
        bound, bounded = xp.zeros(len(z)), np.zeros(len(z), bool)
        if self.ladder.exact and not self.filter.lattice and possibly(active):
            bound = xp.abs(still.value(z, active, truncated=active) - value)
            bounded = active & ((xp is not np) | (bound <= tolerance / 2))
        if xp is np:
            choose = functools.partial(self.ladder.checks, self.filter, in_space=slack == 1)
            checks = _grouped(active, lambda i: choose(take(self.survey, i), in_time=~bounded[i]))
        else:
            check = self.filter.doubled()
            checks = {} if check == self.filter else {check: active}
        # So they do where no lattice resolves a step, and the check then goes without them.
        changes, unaided = {}, active & self._has_idle_lattice(z)
        for check, members in checks.items():
            change = xp.abs(still.placed(check, z, members).value(z, members, unaided) - value)
            changes[check] = xp.where(members, xp.where(xp.isnan(change), np.inf, change), 0.0)
        error = sum(changes.values(), xp.where(bounded, bound, 0.0))
        error = xp.where(active & self._too_narrow(z), xp.maximum(error, 2 * tolerance), error)
        if xp is not np:
            return error, {rung: error > tolerance for rung in self.ladder.after(self.filter)}

        def finer(i: int) -> list[Any]:
            least = max(tolerance[i], error[i] / 10) / 2
            failed = {check: change[i] for check, change in changes.items() if change[i] > least}
            return [self.ladder.finer(self.filter, failed, take(self.survey, i))]

        return error, _grouped(error > tolerance, finer)

    def outgrown(self, z: Vectors) -> Any:
        """Whether `z` is too far from where the nodes were laid out, and their error measured."""
        if isinstance(self.filter, ExactFilter):
            return False
        space = self.problem.space
        moves = abs(space.values(z) - space.values(self.origin)) / abs(space.slopes(self.origin))
        return (moves > _TRUSTED).any(1) | self._too_narrow(z)

    def _too_narrow(self, z: Vectors) -> Any:
        """Whether the noise has become too narrow for point masses."""
        if not isinstance(self.filter, PointMass):
            return False
        narrowing = self.problem.level(self.origin) / self.problem.level(z)
        return nodes_needed(self.survey, narrowing) > _OUTGROWN * self.filter.nodes

    def _has_idle_lattice(self, z: Vectors) -> Any:
        if isinstance(self.filter, PointMass) or not self.filter.lattice:
            return False
        needed = lattice_needed(frozen(self.survey), self.filter.walls, self.filter.parts)
        return needed > (2 * self.filter.lattice if is_traced(needed, z) else MOST_NODES)

    def settled(self, z: Vectors, active: Mask) -> Self:
        schedule = self.first(z, active)
        if not is_traced(self, z, active):
            schedule = self.resolved(schedule, z)[0]
        return self.placed(next(iter(schedule)), z, active)

    def posterior(self, z: Vectors, levels: Array) -> Posterior:
        if isinstance(self.filter, ClosedForm):  # it has no nodes on which to put the state
            schedule = self.resolved(self._suggested(z, ONE), z)[0]
            self = self.placed(next(iter(schedule)), z, ONE)
        return super().posterior(z, levels)

    def assess(
        self, minimum: Minimum, active: Mask, wanted: Mask, free: Any = True
    ) -> tuple[Assessment, Schedule]:
        z, xp = minimum.z, array_module(self, minimum, active)
        active = active & xp.isfinite(minimum.value)
        here = self.placed(self.filter, z, active)
        local, scores = here._scores(z, active)
        error, further = here.measure(z, local[0], active)
        resolved = (error <= self.tolerance) & xp.isfinite(local[0])
        if xp is np and not isinstance(self.filter, ExactFilter):
            # The nodes were laid out for the start. If that has misled the search, it goes on.
            misled = decrements(local, self.problem.powers, free) > NEAR_ENOUGH
            shifted = np.abs(local[0] - minimum.value) > _ROUGH * self.tolerance
            going_on = resolved & misled & (minimum.converged | self.outgrown(z) | shifted)
            further = merged(further, restricted({self.filter: active}, going_on))
        leaving = functools.reduce(xp.logical_or, further.values(), np.zeros(len(z), bool))
        information = here._information(z, local, scores, active & wanted & ~leaving)
        status = xp.where(resolved & ~leaving, Status.CONVERGED, Status.UNRESOLVED)
        found = Findings.of(self.stationary, error, self.filter)
        method = dataclasses.replace(self.method, found=found)
        return Assessment(information, status, method), further

    @property
    def starts(self) -> int:
        return 2 if self.problem.space.is_level.any() else 1

    def second_start(self, minimum: Minimum, active: Mask) -> tuple[Vectors, Mask] | None:
        """A start with the other kind of noise level, and the model's clock changed to suit it.

        Short or weakly correlated series often have one maximum with quick dynamics and little
        noise, and another with slow dynamics and much noise.
        """
        problem, pilot, xp = self.problem, self.problem.pilot, array_module(self, minimum)
        if self.starts == 1:
            return None
        variance, count, gap = problem.level(minimum.z) ** 2, problem.series.count, self.gaps[:, 0]
        # The autocorrelation at lag two, against its standard error.
        correlation = (pilot.signal_share(pilot.noise_sd) * xp.exp(-pilot.rate * gap)) ** 2
        weak = (correlation * xp.sqrt(count) < 6) | (count < 300)
        at_zero = variance < 1e-3 * pilot.step_variance(gap)
        doubtful = active & (weak | at_zero | ~minimum.converged)
        if not possibly(doubtful):
            return None
        share = 2 * variance / pilot.variogram(gap)  # of the increments' variance
        target = xp.where(share < 0.4, 0.8, 0.05)
        speed = xp.log((1 - target) / xp.clip(1 - share, 0.05, 1.0))
        # Against an end of its range, a parameter could not follow.
        z = xp.where(problem.powers == 1, xp.maximum(minimum.z, -2.0), minimum.z)
        moved = speed[:, None] * problem.misfit.quickened(z)
        z = z + moved + problem.space.is_level * xp.log(target / share)[:, None] / 2
        if xp is np and not is_linear_gaussian(problem):
            for used, members in self._suggested(z, doubtful & minimum.converged).items():
                fall = self.placed(used, z, members).value(z, members) - minimum.value
                doubtful = doubtful & ~(members & (fall > _HOPELESS))
        return z, doubtful


def _grouped(members: Mask, choose: Callable[[int], Any]) -> Schedule:
    """The members that chose each filter."""
    schedule: dict[Any, Any] = {}
    for member in np.flatnonzero(members).tolist():
        for chosen in filter(None, choose(member)):
            schedule.setdefault(chosen, np.zeros(len(members), bool))[member] = True
    return schedule


@for_active
def _plausible(wide: Table, noise: Formulas, *rest: Any) -> Array:
    return is_plausible(wide, Additive(noise.built), *rest)


@for_each
def _has_stationary_law(wide: Table) -> Array:
    return SpeedMeasure.of(wide, wide.mesh.position(wide.mesh.span[0])).is_finite
