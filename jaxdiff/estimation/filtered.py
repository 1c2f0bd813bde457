"""The negative log-likelihood of a problem, by a filter that reads the model as a table.

Only the tiny program that tabulates the model is its own. Those that follow know no model, and
differentiate along `WIDTH` directions whatever the parameters are.
"""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..filters.adaptive import Adaptive
from ..filters.base import ExactFilter, Filter, StateSpace
from ..filters.layout import Layout, survey, table_mesh, wide_mesh
from ..filters.point_mass import PointMass
from ..filters.posterior import Posterior
from ..formulas import Formulas
from ..models.table import tables, tabulate
from ..numerics.batching import broadcast, take
from ..numerics.compiling import for_active, for_each
from ..numerics.linear import solve_positive
from ..numerics.optimise import ONE, WIDTH, Local, Mask, Vectors
from ..numerics.sandwich import long_run_variance
from ..numerics.stages import Stage, along, evaluate, push_forward
from ..numerics.tracing import array_module, for_all, frozen, is_traced, on_host, possibly, select
from ..series import Series
from ..transitions.chain import Lattice
from .method import Criterion, Information

_CURVES = 3  # second derivatives in one pass: two or three parameters then waste none
_MUCH = 5e7  # multiplications in a pass, which then takes a good part of a second
# Of the least curvature. A quadrature error's second derivatives are up to 250 times as large as it
# is, so standard errors are then within about 1%.
_NEARLY = 1e-4


class Filtered(Criterion):
    """The loss of a batch, on one filter. A subclass chooses which.

    Attributes:
        gaps: A typical time between observations, and the longest.
        series: The problem's, arranged for the filter.
        given: The filter that an earlier fit chose.
        layout: Where the filter's nodes lie.
        survey: What the series asked of a filter when they were laid out.
        origin: The `z` for which that was.
    """

    method: Any
    stationary: Mask
    gaps: Float[Array, "members 2"]
    series: Series
    given: Filter | None
    filter: Any = None
    layout: Any = None
    survey: Any = None
    origin: Any = None

    def placed(self, resolution: Any, z: Vectors, active: Mask, for_states: bool = False) -> Self:
        series = self.problem.series
        if not for_states:
            series = self.series if resolution == self.filter else resolution.arrange(series)
        self = self._replace(filter=resolution, series=series, origin=frozen(z))
        if isinstance(resolution, ExactFilter):
            mesh = resolution.mesh(series, self.problem.pilot.centre)
            return self._replace(layout=Layout((mesh,), None))
        model, noise = frozen(self.problem.at(z))
        (wide,) = tabulate(model, (self._wide_mesh(z),), active)
        gaps = time_gaps(series, ahead=True) if for_states else self.gaps
        known = wide, noise, frozen(self.problem.series), self.stationary, gaps
        rough = self._laid_out(known, np.tile([-np.inf, np.inf], (len(active), 1)), active)
        if noise is None or (isinstance(resolution, PointMass) and resolution.nodes < 256):
            return rough
        # The extremes can leave a wide range, as for a flat start; the smoother knows better.
        system = rough._system(evaluate(rough._stages(model)[:2], model.values, active), noise)
        guide = resolution if isinstance(resolution, Adaptive) else Adaptive(16)
        whole = series if guide is resolution else self.problem.series
        limits = guide.windows(system, whole, active, 1.5 * resolution.depth)[1]
        return self._laid_out(known, on_host(limits), active)

    def _laid_out(self, known: tuple, limits: Any, active: Mask) -> Self:
        used, regular = self.filter, self.series.steps is None
        sizes = np.array(used.depth), np.array(max(used.lattice, 32)), np.array(used.walls)
        found = _survey(active, 1, *known, limits, *broadcast(sizes, len(active)))
        extent, (line, widths, spacing), asked = on_host(found)
        nodes = line[:, : used.lattice], widths[:, : used.lattice]
        longest = frozen(self.series.gaps).max(-1) / used.parts
        lattice = Lattice.of(*nodes, spacing, longest, used.spare, regular)
        meshes = table_mesh(extent, used.cells), on_host(known[0].mesh)
        return self._replace(layout=Layout(meshes, lattice), survey=asked)

    def following(self, z: Vectors, active: Mask) -> Self:
        return self.placed(self.filter, z, active)

    def _wide_mesh(self, z: Vectors) -> Any:
        pilot, level = self.problem.pilot, frozen(self.problem.level(z))
        spread = pilot.spread * pilot.signal_share(level)
        return wide_mesh(self.problem.ends.T, pilot.centre, spread, pilot.extremes.T)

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

    def value(self, z: Vectors, active: Mask, truncated: Any = None) -> Float[Array, " members"]:
        model, noise = self.problem.at(z)
        stages = self._stages(model)
        dynamics = evaluate(stages[:2], model.values, active)
        dynamics = dynamics if truncated is None else dynamics.truncated(truncated)
        inputs = self._inputs(evaluate(stages[2:], dynamics, active), noise, active)
        return -on_host(_loglik(active, self.filter.together, *inputs, work=self._work / WIDTH))

    def _passes(self, z: Vectors, active: Mask, moves: np.ndarray, order: int) -> list[Any]:
        """The filter's derivatives of the first or second order, along a few `moves` at a time."""
        model, noise = self.problem.at(z)
        placed: list[tuple] = []  # for the first pass, and the same for the rest
        program, width = ((_scores, WIDTH), (_second_derivatives, _CURVES))[order - 1]
        stages, together, is_batch = self._stages(model), self.filter.together, len(z) > 1
        # A batch repays programs that do no more than its own parameters need.
        if is_batch and len(moves) <= 2 * _CURVES:
            width = len(moves)
        noise_moves = self.problem.space.is_noise.any() or not (is_batch or noise is None)
        moves = np.pad(moves, ((0, -len(moves) % width), (0, 0)))

        def run(group: Any) -> Any:
            in_model, in_noise = ((v, 0 * v)[:order] for v in self.problem.directions(z, group))
            dynamics, *jets = push_forward(stages, active, model.values, *in_model)
            if not placed or is_traced(group):
                placed[:] = [self._inputs(dynamics, noise, active)]
            jets = [self.filter.essentials(jet, self.layout)[1] for jet in jets]
            jets = list(zip(jets, in_noise if noise_moves else [None] * order, strict=True))
            return program(active, together, *placed[0], jets, work=self._work)

        return for_all(run, moves.reshape(-1, width, z.shape[1]), z, active, self)

    def _scores(self, z: Vectors, active: Mask) -> tuple[Local, tuple[Array, ...]]:
        size = z.shape[1]
        locals_, scores = zip(*self._passes(z, active, np.eye(size), 1), strict=True)
        local = locals_[0] if len(scores) == 1 else _joined(locals_[0][0], scores)
        value, grad, outer = on_host(local)
        return (value, grad[:, :size], outer[:, :size, :size]), scores

    def _hessian(self, z: Vectors, active: Mask) -> Float[Array, "members p p"]:
        """In the parameters' own values, scaled to `z`; by polarisation of pairs."""
        size, pairs = z.shape[1], np.triu_indices(z.shape[1])
        moves = np.maximum(*(np.eye(size)[side] for side in pairs))
        found = on_host(self._passes(z, active, moves, 2))
        places = np.zeros((size, size), int)
        places[pairs] = places[pairs[::-1]] = np.arange(len(moves))
        both = -array_module(found).concatenate(found, axis=1)[:, places]
        own = both.diagonal(0, 1, 2)
        return (both * (1 + 3 * np.eye(size)) - own[:, None] - own[..., None]) / 2

    def _for_hessian(self, z: Vectors, local: Local, wanted: Mask) -> list[tuple[Self, Mask]]:
        """Where much work is at stake, a lighter filter takes the members it nearly resolves."""
        lighter = self.filter.lighter()
        if lighter is None or is_traced(z, wanted, self) or self._work * wanted.sum() < _MUCH:
            return [(self, wanted)]
        other = self.placed(lighter, z, wanted)
        least = np.linalg.eigvalsh(np.nan_to_num(local[2]))[:, 0]
        near = abs(other.value(z, wanted) - local[0]) < _NEARLY * least
        return [(other, wanted & near), (self, wanted & ~near)]

    def local(self, z: Vectors, active: Mask) -> Local:
        return self._scores(z, active)[0]

    def information(self, z: Vectors, active: Mask) -> Information:
        return self._information(z, *self._scores(z, active), active)

    def _information(self, z: Vectors, local: Local, scores: tuple, wanted: Mask) -> Information:
        problem = self.problem
        size = z.shape[1]
        value, grad, outer = local
        variance, regular = on_host(_score_variance(wanted, 1, scores, self.series.mask))
        # Where the scores show a flat direction, as in a network, the Hessian would only blur it.
        wanted, hessian = wanted & regular, outer
        for criterion, members in self._for_hessian(z, local, wanted):
            if possibly(members):
                bend = np.eye(size) * (grad * (problem.powers == 2))[:, None]
                hessian = select(members, criterion._hessian(z, members) - bend, hessian)
        # A few dozen scores cannot measure their own variance, so the model's counts as well.
        trust = problem.series.count / (problem.series.count + 5 * size)
        return Information(value, grad, outer, hessian, variance[:, :size, :size], trust)

    def posterior(self, z: Vectors, levels: Array) -> Posterior:
        """For a placed batch of one: the state in each row, which is NaN before any observation."""
        here = self.placed(self.filter.for_states(), z, ONE, for_states=True)
        (model, noise), series = self.problem.at(z), take(self.problem.series, 0)
        system = here._system(evaluate(here._stages(model), model.values, ONE), noise)
        inputs = here.filter, system, here.series, here.layout, levels[None]
        laws = take(on_host(_posterior(ONE, 1, *inputs, work=here._work / 2)), 0)
        begun = series.mask | ~series.first
        filtered, smoothed = jax.tree.map(lambda a: np.where(begun, a.T, np.nan).T, laws[:2])
        residuals: Any = np.where(series.mask & ~series.first, laws.residuals, np.nan)
        return Posterior(filtered, smoothed, residuals)


def time_gaps(series: Series, ahead: bool = False) -> Float[Array, "members 2"]:
    """A typical time between observations, and the longest.

    Nothing ties the state down `ahead` of a path's last observation, so it strays twice as far.
    """
    xp = array_module(series)
    if series.steps is None and series.is_complete:
        return xp.stack([series.dt, series.dt], axis=1)
    before = xp.maximum(xp.roll(series.latest(series.mask), 1, axis=-1), 0)
    since = (series.clock - xp.take_along_axis(series.clock, before, -1)) * ~series.first
    since *= series.held
    gaps, moved = since * series.mask, series.mask & ~series.first
    longest = xp.maximum(gaps.max(-1), ahead * 4 * (since * ~series.mask).max(-1))
    return xp.stack([gaps.sum(-1) / xp.maximum(moved.sum(-1), 1), longest], axis=1)


_survey = for_active(survey)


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
