"""Which filter to try first, which finer ones measure its error, and which to go on with.

A size grows only when doubling it is seen to move the log-likelihood.
"""

import operator
from typing import Any, NamedTuple

import numpy as np

from ..transitions.chain import RESOLVED
from ..transitions.lamperti import Walls
from .adaptive import Adaptive
from .layout import RAMP, Survey
from .point_mass import PointMass

Numerical = PointMass | Adaptive

_POINT_MASSES = (32, 48, 64, 128, 256)
_LATTICES = (64, 128, 256, 512)
_MOST = {"nodes": 64, "lattice": 256, "parts": 8}
# The spacing, in sds of a normal integrand, at which the trapezoid rule errs by 2 exp(-2π²/1.35²),
# or 4e-5 in a row.
_SPACING = 1.35
_KINKED = 4  # times as many nodes resolve a kink: measured on the double well with Laplace noise
_SHORT = 800  # rows at which a pass of 16 adaptive nodes takes as long as one of 128 point masses
_HOPELESS = {16: 20.0, 32: 1.0}  # errors that 64 nodes never mended, on random problems
_WIDE = 16.0  # in sds of a step: a smoothed state then spans more than 16 nodes resolve


def nodes_needed(survey: Survey, narrowing: Any = 1.0) -> Any:
    """To resolve a state whose neighbours and observation are known, were the noise narrower."""
    return (2 * survey.steps**2 + (narrowing * survey.errors) ** 2) ** 0.5 / _SPACING


def lattice_needed(survey: Survey, walls: Walls, parts: int = 1) -> Any:
    """A lattice shortens the steps only if it resolves a third of one."""
    return np.sqrt(3 * RESOLVED * parts) * survey.steps + RAMP * sum(walls)


class Ladder(NamedTuple):
    """The filters that can serve a problem.

    Attributes:
        noisy: Whether the observations have noise.
        smooth: Whether its density is smooth.
        continuous: Whether it is at least continuous.
        exact: Whether the transition is the true one, so that short steps compose into it.
        bounded: Which ends of the domain are finite.
    """

    noisy: bool
    smooth: bool
    continuous: bool
    exact: bool
    bounded: Walls

    def first(self, survey: Survey, least: int = 0) -> Numerical:
        """Point masses, if `least` or more can resolve a row; else the fewest adaptive nodes."""
        walls, narrow = self.walls(survey), survey.noisiness < 1 and not any(survey.walls)
        needed = max(nodes_needed(survey, 1 if self.smooth else _KINKED) + RAMP * sum(walls), least)
        # A chain is a proper process at any parameters, so the search starts on one if it is cheap.
        cheap = self.noisy and self.exact and lattice_needed(survey, walls) <= _LATTICES[0]
        # Adaptive nodes cost less for narrow noise or few rows, and must be many for wide noise.
        short = cheap and survey.rows < _SHORT and survey.noisiness < 2
        most = 64 if narrow or short else 128 if survey.noisiness < _WIDE else _POINT_MASSES[-1]
        most = most if self.smooth else _POINT_MASSES[-1]
        if self.continuous and self.exact and needed <= most:
            return PointMass(next(size for size in _POINT_MASSES if size >= needed), walls)
        wide = least and survey.noisiness > _WIDE
        nodes = 1 if not self.noisy else 8 if self.smooth and narrow else 32 if wide else 16
        return Adaptive(nodes, _LATTICES[0] * bool(cheap), walls=walls)

    def walls(self, survey: Survey) -> Walls:
        return (bool(survey.walls[0]), bool(survey.walls[1])) if self.exact else self.bounded

    def checks(
        self, current: Numerical, survey: Survey, in_space: bool, in_time: bool
    ) -> tuple[Numerical, ...]:
        """The filter with each of its sizes doubled in turn, as far as asked."""
        if isinstance(current, PointMass):
            return (current.doubled(),)
        checks = [current._replace(nodes=2 * current.nodes)] * (in_space and current.nodes > 1)
        if self.exact and in_time:
            needed = lattice_needed(survey, current.walls, current.parts)
            if needed <= _MOST["lattice"] or current.lattice:
                enough = (n for n in _LATTICES if n >= needed and n > current.lattice)
                checks.append(current._replace(lattice=next(enough, _LATTICES[-1])))
            else:
                nodes = max(2 * current.nodes, 16)
                checks.append(current._replace(nodes=nodes, parts=2 * current.parts))
        return tuple(checks)

    def finer(
        self, current: Numerical, failed: dict[Numerical, float], survey: Survey
    ) -> Numerical | None:
        """What follows a filter whose `failed` checks moved the log-likelihood so far."""
        if isinstance(current, PointMass):
            return self.first(survey, 2 * current.nodes)
        walls = tuple(map(operator.or_, current.walls, self.walls(survey)))
        if walls != current.walls:
            return current._replace(walls=walls)
        if error := failed.get(current._replace(nodes=2 * current.nodes)):
            if self.smooth and error > _HOPELESS.get(current.nodes, np.inf):
                return None
            if current.nodes == 16 and isinstance(instead := self.first(survey, 256), PointMass):
                return instead
            # Sub-steps are checked on more nodes too, so that check has said nothing yet.
            failed = {f: change for f, change in failed.items() if f.parts == current.parts}
        sizes = {
            name: min(max(getattr(f, name) for f in (current, *failed)), most)
            for name, most in _MOST.items()
        }
        finer = Adaptive(**sizes, walls=current.walls)
        return None if finer == current else finer

    @property
    def fixed(self) -> list[Numerical]:
        """For a traced call, which must compile every filter that it may need: two at most."""
        walls, nodes = self.bounded, (32 if self.smooth else 64) if self.noisy else 1
        rungs: list[Numerical] = [PointMass(64, walls)] * (self.continuous and self.exact)
        # A lattice that cannot resolve the step gives way to the expansion.
        return [*rungs, Adaptive(nodes, _MOST["lattice"] * self.exact, walls=walls)]

    def after(self, current: Numerical) -> list[Numerical]:
        """The last of the `fixed` filters, unless `current` is as fine."""
        return [rung for rung in self.fixed[-1:] if rung.cost > current.cost]
