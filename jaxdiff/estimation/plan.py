"""The arguments that every fitting verb shares, checked once; and the fits that they lead to."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import numpy as np
import optax
from jaxtyping import ArrayLike

from ..models import Diffusion
from ..numerics.batching import broadcast, chunk_size, take
from ..numerics.optimise import ONE, Mask
from ..numerics.tracing import array_module, is_traced, on_host, possibly
from ..observations import Gaussian, Noise
from ..precision import require_x64
from ..series import Series
from ..series.wild import WILD, tamed, wild_rows
from ..status import Status
from .likelihood import Likelihood
from .method import Criterion, Method
from .parameters import ParameterSpace
from .problem import Problem
from .search import search
from .solution import Solution

ESTIMATED_GAUSSIAN = Gaussian()


class Plan(NamedTuple):
    """All that a fit needs besides the data."""

    space: ParameterSpace
    method: Method
    optimizer: optax.GradientTransformation | None
    cov: str

    @classmethod
    def behind(
        cls, solution: Solution, series: Series | None = None, method: Method | None = None
    ) -> tuple[Self, Series]:
        """The plan that gave a single solution, perhaps for other data or another method."""
        origin: Any = np.zeros(len(solution.names))
        space = solution.space._replace(origin=origin, scale=origin + 1)
        method, arranged = (method or solution.asked).adapted(space, series or solution.data)
        offered = method.covariances
        cov = solution.cov_kind if solution.cov_kind in offered else offered[0]
        return cls(space, method, None, cov), arranged

    def chunk_size(self, count: int, rows: int, asked: int | None = None) -> int:
        if self.optimizer:  # its line search reads the loss of one member
            return 1
        return chunk_size(count, self.method.footprint(self.space, rows), asked)

    @np.errstate(all="ignore")  # a faulty member's NaN becomes its status
    def criterion(self, series: Series, active: Mask = ONE) -> Criterion:
        """For a batch, from the start."""
        space = broadcast(self.space, len(active))
        problem = Problem.of(space, series, active, self.method.outlier_share)
        return self.method.criterion(problem, active & (problem.fault == Status.CONVERGED))

    @np.errstate(all="ignore")
    def solve_each(self, series: Series, active: Mask) -> Solution:
        if self.optimizer is not None and len(active) > 1:
            return eqx.filter_vmap(self.solve)(series)
        found = self._solved(series, active)
        if self.method.outlier_share or getattr(self.space.template[1], "has_outliers", False):
            return found
        wild = wild_rows(series, WILD)
        doubtful = active & wild.any(1) & (found.code <= Status.BAD_START)
        if not possibly(doubtful):
            return found
        # A caller's program would hold a second fit for all, so there the rows alone decide.
        if not is_traced(doubtful):
            clean = self._solved(tamed(series, wild), doubtful)
            errors = np.sqrt(clean.cov.diagonal(0, 1, 2))
            errors = np.where(np.isnan(errors), clean.edge_se[:, None] ** 0.5, errors)
            doubtful &= ~(found.converged & (abs(found.estimate - clean.estimate) < errors).all(1))
        code = array_module(doubtful).where(doubtful, int(Status.WILD_ROWS), found.code)
        return dataclasses.replace(found, code=code)

    def _solved(self, series: Series, active: Mask) -> Solution:
        criterion = self.criterion(series, active)
        problem, asked = criterion.problem, broadcast(self.method, len(active))
        outcome = search(criterion, active & (problem.fault == Status.CONVERGED), self.optimizer)
        return Solution.of(problem, outcome, asked, self.cov)

    def solve(self, series: Series) -> Solution:
        return take(self.solve_each(broadcast(series, 1), ONE), 0)


def make_plan(
    model: Diffusion | type[Diffusion],
    series: Series,
    noise: Noise | None = ESTIMATED_GAUSSIAN,
    method: Method | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    cov: str | None = None,
) -> tuple[Plan, Series]:
    """The plan, and the series as its method wants it."""
    require_x64()
    method = Likelihood() if method is None else method
    if not isinstance(method, Method):
        raise TypeError(f"`method` is {method!r}. Pass jd.Likelihood() or jd.Contrast().")
    if cov not in (None, *method.covariances):
        raise ValueError(f"cov = {cov!r}. This method offers {method.covariances}.")
    if "y_sd" in series.inputs:
        if noise is None or "sd" not in noise.unknown:
            raise ValueError(
                "`y_sd` sets the noise level, so leave it out of `noise`: pass Gaussian(), say."
            )
        noise = eqx.tree_at(lambda law: law.sd, noise, np.ones(()), is_leaf=lambda x: x is None)
    space = on_host(ParameterSpace.of(model, noise, fixed))
    if not space.names:
        raise ValueError("Every parameter is fixed: leave at least one out of `fixed`.")
    method, series = on_host(method).adapted(space, series)
    return Plan(space, method, optimizer, cov or method.covariances[0]), series


def refit(
    solution: Solution, series: Series | None = None, method: Method | None = None
) -> Solution:
    """Fit again from the start, with one thing changed."""
    plan, arranged = Plan.behind(solution, series, method)
    return dataclasses.replace(plan.solve(arranged), series=series or solution.data)


@np.errstate(all="ignore")
def criterion_at(solution: Solution, method: Method | None = None) -> Criterion:
    """The criterion of a single solution, with `z = 0` at its estimate. It is not yet placed."""
    plan, series = Plan.behind(solution, method=method)
    space, series = broadcast((plan.space, series), 1)
    problem = Problem.of(space, series, ONE, plan.method.outlier_share, solution.estimate[None])
    return plan.method.criterion(problem, ONE)
