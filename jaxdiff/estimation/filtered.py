"""The negative log-likelihood of a problem, by a filter that reads the model as a table.

Only the tiny program that tabulates the model is its own. Those that follow know no model, and
differentiate along `WIDTH` directions whatever the parameters are.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..filters.adaptive import Adaptive
from ..filters.base import Filter, StateSpace
from ..filters.initial import is_plausible
from ..filters.kalman import Kalman
from ..filters.layout import MOST_NODES, Layout, survey, table_mesh, wide_mesh
from ..filters.point_mass import PointMass
from ..filters.posterior import Posterior
from ..filters.refinement import Ladder, lattice_needed, nodes_needed
from ..formulas import Formulas
from ..models.linear import Tangent
from ..models.speed import SpeedMeasure
from ..models.table import Table, tables, tabulate
from ..numerics.batching import broadcast, take
from ..numerics.compiling import for_active, for_each
from ..numerics.linear import solve_positive
from ..numerics.optimise import NEAR_ENOUGH, WIDTH, Local, Mask, Minimum, Vectors, decrements
from ..numerics.sandwich import long_run_variance
from ..numerics.stages import Stage, along, evaluate, push_forward
from ..numerics.tracing import array_module, frozen, is_traced, on_host, possibly
from ..observations import Gaussian
from ..observations.additive import Additive
from ..series import Series
from ..status import Status
from ..transitions import Exact
from ..transitions.chain import Lattice
from .method import Assessment, Criterion, Information, Schedule
from .problem import Problem
from .search import merged, restricted

TOLERANCE = 0.005  # in the log-likelihood of 2000 observations
_ROUGH = 20  # tolerances of error, up to which a filter can lead the search from its start
_OUTGROWN = 1.4  # times the nodes that there are: the trapezoid rule then errs by 1% in a row
_TRUSTED = 3.0  # units of z, at first: a positive parameter may grow fourfold on one layout
_HOPELESS = 30.0  # a second start's fall of log-likelihood, beyond which it is not worth a search
_CURVES = 3  # second derivatives in one pass: two or three parameters then waste none
_FAMILIES = (Kalman, PointMass, Adaptive)


class Findings(NamedTuple):
    """What a fit chose and measured.

    Attributes:
        stationary: Whether the first state has the stationary law, rather than a flat one.
        error: How much the log-likelihood changes on finer nodes.
        sizes: The `filter`, as numbers.
    """

    stationary: Bool[Array, "*batch"]
    error: Float[Array, "*batch"]
    sizes: Int[Array, "*batch 6"]

    @classmethod
    def of(cls, stationary: Array, error: Array, used: Filter) -> Self:
        sizes = [
            _FAMILIES.index(type(used)),
            *jax.tree.leaves(dataclasses.astuple(used)),
            0,
            0,
            0,
            0,
        ]
        return cls(stationary, error, np.tile(sizes[:6], (len(error), 1)))

    @property
    def filter(self) -> Filter:
        """That of a single fit, or the finest of a batch."""
        family, *sizes = max(np.reshape(self.sizes, (-1, 6)).tolist())
        if family == 0:
            return Kalman(bool(sizes[0]))
        count = 1 if family == 1 else 3
        return _FAMILIES[family](*sizes[:count], tuple(map(bool, sizes[count : count + 2])))


def is_linear_gaussian(problem: Problem) -> bool:
    model, noise = problem.space.template
    linear = (
        problem.model.degrees[0] <= 1 and problem.model.degrees[1] == 0 and model.support.is_line
    )
    return linear and (noise is None or type(noise) is Gaussian)


class NegativeLoglik(Criterion):
    """The loss of a batch.

    Attributes:
        gaps: A typical time between observations, and the longest.
        series: The problem's, arranged for the filter.
        given: The filter that an earlier fit chose.
        layout: Where the filter's nodes lie.
        survey: What the series asked of a filter when they were laid out.
        origin: The `z` for which that was.
    """

    problem: Problem
    method: Any
    stationary: Mask
    gaps: Float[Array, "members 2"]
    series: Series
    given: Filter | None
    filter: Any = None
    layout: Any = None
    survey: Any = None
    origin: Any = None

    @classmethod
    def of(cls, method: Any, problem: Problem, active: Mask) -> Self:
        series, xp = problem.series.from_first_observations(), array_module(problem)
        problem = dataclasses.replace(problem, series=series, pilot=frozen(problem.pilot))
        stationary = np.full(len(active), method.initial == "stationary")
        given = None if method.found is None or is_traced(method.found) else method.found.filter
        self = cls(
            problem,
            broadcast(dataclasses.replace(method, found=None), len(active)),
            stationary,
            frozen(_gaps(series)),
            series,
            given,
        )
        if method.initial == "flat" or (method.initial is None and problem.noise is None):
            return self
        model, noise = frozen(problem.at(problem.start))
        (wide,) = tabulate(model, (self._wide_mesh(problem.start),))
        if method.initial is None:
            found = _plausible(active, 1, wide, noise, frozen(series), problem.pilot.rate)
            return dataclasses.replace(self, stationary=on_host(found))
        is_one_fit = method.found is None and problem.space.names and len(active) == 1 and xp is np and active[0]
        if is_one_fit and not _has_stationary_law(wide)[0]:
            raise ValueError(
                "This model has no stationary law. Leave `initial` out, or give 'flat'."
            )
        return self

    @property
    def ladder(self) -> Ladder:
        model, noise = self.problem.space.template
        smooth, exact = (
            noise is not None and noise.is_smooth,
            isinstance(self.method.transition, Exact),
        )
        return Ladder(noise is not None, smooth, exact, model.support.bounded)

    @property
    def tolerance(self) -> Float[Array, " members"]:
        count = self.problem.series.count
        return TOLERANCE * array_module(count).maximum(count / 2000, 1.0)

    # Choosing the filter

    def first(self, z: Vectors, active: Mask) -> Schedule:
        series, given = self.problem.series, self.given if self._admits(self.given) else None
        if is_linear_gaussian(self.problem) and self.ladder.exact:
            plain = series.steps is None and not series.inputs and series.is_complete
            return {Kalman(plain and not series.first[:, 1:].any()): active}
        if is_traced(self, z, active):
            return {given or self.ladder.fixed[0]: active}
        if not active.any():
            return {
                given or Adaptive(8 if self.ladder.noisy else 1, walls=self.ladder.bounded): active
            }
        if given is not None:
            return {given: active}
        return self.resolved(self._suggested(z, active), z, _ROUGH)[0]

    def _suggested(self, z: Vectors, active: Mask) -> Schedule:
        asked = self.placed(PointMass(64), z, active).survey
        return _grouped(active, lambda i: [self.ladder.first(take(asked, i))])

    def _admits(self, given: Filter | None) -> bool:
        """Whether another fit's filter suits this kind of problem."""
        if isinstance(given, PointMass):
            return self.ladder.smooth and self.ladder.exact
        suits = isinstance(given, Adaptive) and (given.nodes > 1 or not self.ladder.noisy)
        return suits and (
            self.ladder.exact or given == Adaptive(given.nodes, walls=self.ladder.bounded)
        )  # type: ignore[union-attr]

    def resolved(self, pending: Schedule, z: Vectors, slack: float = 1.0) -> tuple[Schedule, Array]:
        """Refine until the error at `z` is within `slack` tolerances; and the loss there, or NaN."""
        settled, loss, xp = {}, np.nan, array_module(self, z, list(pending.values()))
        while pending:
            used = min(pending, key=lambda used: used.cost)
            members, further = pending.pop(used), {}
            # A chain is a proper process however coarse, so a search may start on one unchecked.
            if slack == 1 or not used.lattice:
                placed = self.placed(used, z, members)
                value = placed.value(z, members)
                error, further = placed.measure(frozen(z), frozen(value), members, slack)
                loss = xp.where(members & (error <= slack * self.tolerance), value, loss)
            leaving = functools.reduce(xp.logical_or, further.values(), np.zeros(len(z), bool))
            settled, pending = (
                merged(settled, restricted({used: members}, ~leaving)),
                merged(pending, further),
            )
        return settled, loss

    def measure(
        self, z: Vectors, value: Array, active: Mask, slack: float = 1.0
    ) -> tuple[Array, Schedule]:
        """How far finer filters move the loss, and which follows for members where that is too far."""
        xp, tolerance, still = (
            array_module(self, z, value, active),
            slack * frozen(self.tolerance),
            frozen(self),
        )
        active = active & xp.isfinite(value)
        if isinstance(self.filter, Kalman):
            return xp.zeros(len(z)), {}
        # Where no lattice carries the steps, the expansion's last terms bound its error for nothing.
        bound, bounded = xp.zeros(len(z)), np.zeros(len(z), bool)
        if self.ladder.exact and not self.filter.lattice and possibly(active):
            bound = xp.abs(still.value(z, active, truncated=True) - value)
            bounded = active & ((xp is not np) | (bound <= tolerance / 2))
        if xp is np:
            checks = _grouped(active, lambda i: self.ladder.checks(self.filter, take(self.survey, i), slack == 1, not bounded[i]))
        else:
            check = self.filter.doubled()
            checks = {} if check == self.filter else {check: active}
        changes = {}
        for check, members in checks.items():
            change = xp.abs(still.placed(check, z, members).value(z, members) - value)
            changes[check] = xp.where(members, xp.where(xp.isnan(change), np.inf, change), 0.0)
        error = sum(changes.values(), xp.where(bounded, bound, 0.0))
        error = xp.where(active & self._is_blind(z), xp.maximum(error, 2 * tolerance), error)
        if xp is not np:
            return error, {rung: error > tolerance for rung in self.ladder.after(self.filter)}

        def finer(i: int) -> list[Any]:
            failed = [
                check
                for check, change in changes.items()
                if change[i] > max(tolerance[i], error[i] / 10) / 2
            ]
            return [self.ladder.finer(self.filter, failed, take(self.survey, i))]

        return error, _grouped(error > tolerance, finer)

    def placed(self, resolution: Any, z: Vectors, active: Mask, for_states: bool = False) -> Self:
        problem, members = self.problem, len(active)
        series = problem.series
        if not for_states:
            series = self.series if resolution == self.filter else resolution.arrange(series)
        if isinstance(resolution, Kalman):
            return dataclasses.replace(
                self,
                filter=resolution,
                series=series,
                layout=Layout((Tangent(problem.pilot.centre),), None),
            )
        (model, noise), mesh = frozen(problem.at(z)), self._wide_mesh(z)
        sizes = [
            np.full((members, *np.shape(a)), a)
            for a in (resolution.depth, max(resolution.lattice, 32), resolution.walls)
        ]
        gaps = _gaps(problem.series, ahead=True) if for_states else self.gaps
        inputs = (
            tabulate(model, (mesh,), active)[0],
            noise,
            frozen(problem.series),
            self.stationary,
            gaps,
        )

        def within(limits: Array) -> Self:
            extent, (line, widths, spacing), asked = on_host(
                _survey(active, 1, *inputs, limits, *sizes)
            )
            nodes, longest = (
                slice(resolution.lattice),
                frozen(series.gaps).max(-1) / resolution.parts,
            )
            lattice = Lattice.of(
                line[:, nodes],
                widths[:, nodes],
                spacing,
                longest,
                resolution.spare,
                series.steps is None,
            )
            layout = Layout((table_mesh(extent, resolution.cells), mesh), lattice)
            return dataclasses.replace(
                self,
                filter=resolution,
                series=series,
                layout=layout,
                survey=asked,
                origin=frozen(z),
            )

        rough = within(np.tile([-np.inf, np.inf], (members, 1)))
        if noise is None or (isinstance(resolution, PointMass) and resolution.nodes < 256):
            return rough
        # The extremes alone can leave a wide range, as for a flat start under noise. The smoother knows better.
        system = rough._system(evaluate(rough._stages(model)[:2], model.values, active), noise)
        guide = resolution if isinstance(resolution, Adaptive) else Adaptive(16)
        return within(on_host(guide.windows(system, series, active, 1.5 * resolution.depth)[1]))

    def outgrown(self, z: Vectors) -> Any:
        """Whether `z` is too far from where the nodes were laid out, and their error measured."""
        if isinstance(self.filter, Kalman):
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

    def _is_blind(self, z: Vectors) -> Any:
        """Whether doubling is no check, since neither size resolves the noise, or the step."""
        if isinstance(self.filter, PointMass) or not self.filter.lattice:
            return self._too_narrow(z)
        needed = lattice_needed(frozen(self.survey), self.filter.walls, self.filter.parts)
        return needed > (2 * self.filter.lattice if is_traced(needed, z) else MOST_NODES)

    def following(self, z: Vectors, active: Mask) -> Self:
        return self.placed(self.filter, z, active)

    def settled(self, z: Vectors, active: Mask) -> Self:
        schedule = self.first(z, active)
        if not is_traced(self, z, active):
            schedule = self.resolved(schedule, z)[0]
        return self.placed(next(iter(schedule)), z, active)

    def _wide_mesh(self, z: Vectors) -> Any:
        pilot, level = self.problem.pilot, frozen(self.problem.level(z))
        spread = pilot.spread * pilot.signal_share(level)
        return wide_mesh(self.problem.ends.T, pilot.centre, spread, pilot.extremes.T)

    # Evaluating it

    @property
    def _work(self) -> float:
        length = self.series.length
        return 0.0 if is_traced(length) else self.filter.cost * float(length.max())

    def _stages(self, model: Formulas) -> list[Stage]:
        own = self.filter.stages(self.series, self.layout, self.stationary)
        return [Stage(tables, (frozen(model), self.layout.meshes), self.filter.together), *own]

    def _system(self, dynamics: Any, noise: Formulas | None) -> StateSpace:
        return StateSpace(dynamics, noise, self.stationary, self.method.transition)

    def _inputs(self, dynamics: Any, noise: Formulas | None, active: Mask) -> tuple:
        nodes = self.filter.place(self._system(dynamics, noise), self.series, self.layout, active)
        used, dynamics, layout = self.filter.essentials(dynamics, self.layout)
        return used, self._system(dynamics, noise), self.series, layout, nodes

    def value(self, z: Vectors, active: Mask, truncated: bool = False) -> Float[Array, " members"]:
        model, noise = self.problem.at(z)
        dynamics = evaluate(self._stages(model), model.values, active)
        inputs = self._inputs(dynamics.truncated() if truncated else dynamics, noise, active)
        return -on_host(_loglik(active, self.filter.together, *inputs, work=self._work / WIDTH))

    def _passes(self, z: Vectors, active: Mask, moves: np.ndarray, order: int) -> Iterator[Any]:
        """The filter's derivatives of the first or second order, along a few `moves` at a time."""
        (model, noise), inputs = self.problem.at(z), None
        program, width = ((_scores, WIDTH), (_second_derivatives, _CURVES))[order - 1]
        stages, together = self._stages(model), self.filter.together
        moves = np.pad(moves, ((0, -len(moves) % width), (0, 0)))
        for group in moves.reshape(-1, width, z.shape[1]):
            in_model, in_noise = ((v, 0 * v)[:order] for v in self.problem.directions(z, group))
            dynamics, *jets = push_forward(stages, active, model.values, *in_model)
            inputs = inputs or self._inputs(dynamics, noise, active)
            jets = [self.filter.essentials(jet, self.layout)[1] for jet in jets]
            jets = tuple(zip(jets, in_noise, strict=True))
            yield program(active, together, *inputs, jets, work=self._work)

    def _scores(self, z: Vectors, active: Mask) -> tuple[Local, tuple[Array, ...]]:
        size = z.shape[1]
        locals_, scores = zip(*self._passes(z, active, np.eye(size), 1), strict=True)
        value, grad, outer = on_host(locals_[0] if size <= WIDTH else _joined(locals_[0][0], scores))
        return (value, grad[:, :size], outer[:, :size, :size]), scores

    def _hessian(self, z: Vectors, active: Mask) -> Float[Array, "members p p"]:
        """In the parameters' own values, scaled to `z`: by polarisation, from that along each pair."""
        size, pairs = z.shape[1], np.triu_indices(z.shape[1])
        moves = np.maximum(*(np.eye(size)[side] for side in pairs))
        found = on_host(list(self._passes(z, active, moves, 2)))
        places = np.zeros((size, size), int)
        places[pairs] = places[pairs[::-1]] = np.arange(len(moves))
        both = -array_module(found).concatenate(found, axis=1)[:, places]
        own = both.diagonal(0, 1, 2)
        return (both * (1 + 3 * np.eye(size)) - own[:, None] - own[..., None]) / 2

    def local(self, z: Vectors, active: Mask) -> Local:
        return self._scores(z, active)[0]

    def information(self, z: Vectors, active: Mask) -> Information:
        return self._information(z, *self._scores(z, active), active)

    def _information(self, z: Vectors, local: Local, scores: tuple, wanted: Mask) -> Information:
        problem, size, (value, grad, outer), xp = (
            self.problem,
            z.shape[1],
            local,
            array_module(local, wanted),
        )
        variance, regular = on_host(_score_variance(wanted, 1, scores, self.series.mask))
        # Where the scores show a flat direction, as in a network, the Hessian would only blur it.
        wanted, hessian = wanted & regular, outer
        if possibly(wanted):
            second = self._hessian(z, wanted) - np.eye(size) * (grad * (problem.powers == 2))[:, None]
            hessian = xp.where(wanted[:, None, None], second, outer)
        # A few dozen scores cannot measure their own variance, so the model's counts as well.
        trust = problem.series.count / (problem.series.count + 5 * size)
        return Information(value, grad, outer, hessian, variance[:, :size, :size], trust)

    def assess(
        self, minimum: Minimum, active: Mask, wanted: Mask, free: Any = True
    ) -> tuple[Assessment, Schedule]:
        z, xp = minimum.z, array_module(self, minimum, active)
        active = active & xp.isfinite(minimum.value)
        here = self.placed(self.filter, z, active)
        local, scores = here._scores(z, active)
        error, further = here.measure(z, local[0], active)
        resolved = (error <= self.tolerance) & xp.isfinite(local[0])
        if xp is np and not isinstance(self.filter, Kalman):
            # The nodes were laid out for the start. If that has misled the search, it goes on.
            misled = decrements(local, self.problem.powers, free) > NEAR_ENOUGH
            shifted = np.abs(local[0] - minimum.value) > _ROUGH * self.tolerance
            going_on = resolved & misled & (minimum.converged | self.outgrown(z) | shifted)
            further = merged(further, restricted({self.filter: active}, going_on))
        leaving = functools.reduce(xp.logical_or, further.values(), np.zeros(len(z), bool))
        information = here._information(z, local, scores, active & wanted & ~leaving)
        status = xp.where(resolved & ~leaving, Status.CONVERGED, Status.UNRESOLVED)
        method = dataclasses.replace(
            self.method, found=Findings.of(self.stationary, error, self.filter)
        )
        return Assessment(information, status, method), further

    def posterior(self, z: Vectors, levels: Array) -> Posterior:
        """For a placed batch of one: the state in each row, which is NaN before any observation."""
        active: Any = np.ones(1, bool)
        here = self.placed(self.filter.for_states(), z, active, for_states=True)
        (model, noise), series = self.problem.at(z), take(self.problem.series, 0)
        system = here._system(evaluate(here._stages(model), model.values, active), noise)
        laws = take(
            on_host(
                _posterior(
                    active,
                    1,
                    here.filter,
                    system,
                    here.series,
                    here.layout,
                    levels[None],
                    work=here._work / 2,
                )
            ),
            0,
        )
        begun = series.mask | ~series.first
        filtered, smoothed = jax.tree.map(
            lambda values: np.where(begun, values.T, np.nan).T, laws[:2]
        )
        return Posterior(
            filtered, smoothed, np.where(series.mask & ~series.first, laws.residuals, np.nan)
        )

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
        weak = (pilot.signal_share(pilot.noise_sd) * xp.exp(-pilot.rate * gap)) ** 2 * xp.sqrt(
            count
        ) < 6
        doubtful = active & (
            weak | (count < 300) | (variance < 1e-3 * pilot.step_variance(gap)) | ~minimum.converged
        )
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
    schedule: Schedule = {}
    for member in np.flatnonzero(members):
        for chosen in filter(None, choose(member)):
            schedule.setdefault(chosen, np.zeros(len(members), bool))[member] = True
    return schedule


def _gaps(series: Series, ahead: bool = False) -> Float[Array, "members 2"]:
    """A typical time between observations, and the longest.

    Nothing ties the state down `ahead` of a path's last observation, so it strays twice as far.
    """
    xp = array_module(series)
    if series.steps is None and series.is_complete:
        return xp.stack([series.dt, series.dt], axis=1)
    before = xp.maximum(xp.roll(series.latest(series.mask), 1, axis=-1), 0)
    since = xp.where(
        series.held & ~series.first,
        series.clock - xp.take_along_axis(series.clock, before, -1),
        0.0,
    )
    gaps, moved = since * series.mask, series.mask & ~series.first
    longest = xp.maximum(gaps.max(-1), ahead * 4 * (since * ~series.mask).max(-1))
    return xp.stack([gaps.sum(-1) / xp.maximum(moved.sum(-1), 1), longest], axis=1)


_survey = for_active(survey)


@for_active
def _plausible(wide: Table, noise: Formulas, series: Series, rate: Array) -> Array:
    return is_plausible(wide, Additive(noise.built), series, rate)


@for_each
def _has_stationary_law(wide: Table) -> Array:
    return SpeedMeasure.of(wide, wide.mesh.position(wide.mesh.span[0])).is_finite


def _terms(used: Filter, system: StateSpace, *rest: Any) -> tuple[Callable, tuple]:
    """The filter as a function of the dynamics and of the noise's values, and those."""

    def terms(point: tuple) -> Array:
        noise = system.noise and system.noise._replace(values=point[1])
        return used.log_terms(system._replace(dynamics=point[0], noise=noise), *rest)

    return terms, (system.dynamics, jnp.zeros(0) if system.noise is None else system.noise.values)


@for_active
def _loglik(used: Filter, *inputs: Any) -> Array:
    return used.log_terms(*inputs).sum()


@for_active
def _scores(*inputs: Any) -> tuple[tuple, Float[Array, "width rows"]]:
    terms, scores = along(*_terms(*inputs[:-1]), *inputs[-1])
    return _local(-terms.sum(), (scores,)), scores


def _local(value: Array, groups: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    scores = jnp.concatenate(groups)
    return value, -scores.sum(1), scores @ scores.T


_joined = for_each(_local)


@for_active
def _second_derivatives(*inputs: Any) -> Float[Array, " curves"]:
    return along(*_terms(*inputs[:-1]), *inputs[-1])[2].sum(1)


@for_active
def _score_variance(groups: tuple[Array, ...], observed: Array) -> tuple[Array, Array]:
    """The variance of the scores' sum, and whether they are linearly independent."""
    scores, count = jnp.concatenate(groups), observed.sum()
    outer = scores @ scores.T
    outer += jnp.diag(jnp.diag(outer) == 0)
    regular = (jnp.diag(solve_positive(outer, jnp.eye(len(outer)))) * jnp.diag(outer) < 1e9).all()
    # Lags count observations, whether or not the filter has kept the rows between them.
    places = jnp.where(observed, jnp.cumsum(observed) - 1, len(observed))
    centred = jnp.zeros_like(scores.T).at[places].set(scores.T - scores.sum(1) / count, mode="drop")
    return long_run_variance(centred, count, 0), regular


@for_active
def _posterior(used: Filter, *inputs: Any) -> Posterior:
    return used.posterior(*inputs)
