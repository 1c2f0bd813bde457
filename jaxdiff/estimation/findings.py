"""What a fit by the likelihood chose and measured, as arrays that a batch can hold."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..filters.adaptive import Adaptive
from ..filters.base import Filter
from ..filters.closed_form import ClosedForm
from ..filters.kalman import Kalman
from ..filters.point_mass import PointMass

_FAMILIES: tuple[Any, ...] = (Kalman, ClosedForm, PointMass, Adaptive)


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
        sizes = [_FAMILIES.index(type(used)), *jax.tree.leaves(dataclasses.astuple(used))] + [0] * 5
        each: Any = np.tile(sizes[:6], (len(error), 1))
        return cls(stationary, error, each)

    @property
    def filter(self) -> Filter:
        """That of a single fit, or the finest of a batch."""
        family, *sizes = max(np.reshape(self.sizes, (-1, 6)).tolist())
        values, kind = iter(sizes), _FAMILIES[family]

        def read(field: dataclasses.Field) -> Any:
            if field.name == "walls":
                return bool(next(values)), bool(next(values))
            return field.type(next(values))  # type: ignore[operator]

        return kind(*map(read, dataclasses.fields(kind)))
