"""From a model's tables to what the point-mass filters read, in stages that they all share."""

from typing import Any, NamedTuple, Self

from jaxtyping import Array, Float

from ..models.table import Table
from ..transitions.chain import Lattice, MarkovChain
from ..transitions.kernel import Kernel
from ..transitions.lamperti import Lamperti, Sites, Walls
from ..transitions.tabulated import StepTable
from .initial import log_normaliser


class Dynamics(NamedTuple):
    """`normaliser` is the logarithm of the speed measure's total."""

    lamperti: Lamperti
    normaliser: Float[Array, ""]
    chain: MarkovChain | StepTable | None = None

    def truncated(self, members: Any) -> Self:
        """For a batch: without the last order of the short-time expansion, in some members."""
        return self._replace(lamperti=self.lamperti._replace(last_order=1.0 - members))

    def without_expansion(self) -> Self:
        """All that is still needed once a chain or a table holds the steps: no walls, for one."""

        def plain(sites: Sites) -> Sites:
            return sites._replace(potential=(), walls=())

        lamperti, chain = self.lamperti, self.chain
        if isinstance(chain, MarkovChain):
            chain = chain._replace(sites=plain(chain.sites))
        lamperti = lamperti._replace(edges=plain(lamperti.edges), walls=())
        return self._replace(lamperti=lamperti, chain=chain)


def transformed(
    tables: tuple[Table, Table], walls: Walls, step: Array, stationary: Array
) -> Dynamics:
    lamperti = Lamperti.of(tables[0], walls, step)
    return Dynamics(lamperti, log_normaliser(lamperti, tables[1], stationary))


def chained(dynamics: Dynamics, lattice: Lattice, regular: bool) -> Dynamics:
    return dynamics._replace(chain=MarkovChain.of(Kernel(dynamics.lamperti), lattice, regular))


def tabulated(dynamics: Dynamics, dt: Array, substep: Array) -> Dynamics:
    assert isinstance(dynamics.chain, MarkovChain)
    table = StepTable.of(Kernel(dynamics.lamperti), dynamics.chain, dt, substep)
    return dynamics._replace(chain=table)
