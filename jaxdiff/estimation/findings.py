"""What a fit by the likelihood chose and measured, as arrays that a batch can hold."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..filters.adaptive import Adaptive
from ..filters.base import Filter
from ..filters.kalman import Kalman
from ..filters.point_mass import PointMass

_FAMILIES: tuple[Any, ...] = (Kalman, PointMass, Adaptive)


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
        sizes = [_FAMILIES.index(type(used)), *jax.tree.leaves(dataclasses.astuple(used))] + [0] * 4
        each: Any = np.tile(sizes[:6], (len(error), 1))
        return cls(stationary, error, each)

    @property
    def filter(self) -> Filter:
        """That of a single fit, or the finest of a batch."""
        family, *sizes = max(np.reshape(self.sizes, (-1, 6)).tolist())
        if family == 0:
            return Kalman(bool(sizes[0]))
        count = 1 if family == 1 else 3
        return _FAMILIES[family](*sizes[:count], tuple(map(bool, sizes[count : count + 2])))
