"""From a model's tables to what the point-mass filters read, in stages that they all share."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float

from ..models.table import Table
from ..transitions.chain import Lattice, MarkovChain
from ..transitions.kernel import Kernel
from ..transitions.lamperti import Lamperti, Walls
from .initial import log_normaliser


class Dynamics(NamedTuple):
    """`normaliser` is the logarithm of the speed measure's total."""

    lamperti: Lamperti
    normaliser: Float[Array, ""]
    chain: MarkovChain | None = None

    def truncated(self) -> Self:
        """Without the last order of the short-time expansion."""
        lamperti = self.lamperti._replace(last_order=np.zeros(np.shape(self.normaliser)))
        return self._replace(lamperti=lamperti)


def transformed(
    tables: tuple[Table, Table], walls: Walls, step: Array, stationary: Array
) -> Dynamics:
    lamperti = Lamperti.of(tables[0], walls, step)
    return Dynamics(lamperti, log_normaliser(lamperti, tables[1], stationary))


def chained(dynamics: Dynamics, lattice: Lattice, regular: bool) -> Dynamics:
    return dynamics._replace(chain=MarkovChain.of(Kernel(dynamics.lamperti), lattice, regular))
