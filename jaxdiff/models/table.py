"""A model as a table: its drift and volatility on a mesh, which is all that the filters read."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..formulas import Formulas
from ..numerics.program import kept
from ..numerics.record import Record, static
from ..numerics.stages import Stage, evaluate
from ..numerics.tracing import array_module, frozen
from .domain import Ends, from_line

Column = Float[Array, " nodes"]

_TAME = 1e100  # beyond it, a formula's derivatives may overflow


class Mesh(Record):
    """Cells on the domain's line coordinate, with a node at each edge and each middle.

    They are even in `(t - centre) / width`, or if `stretched`, in its inverse sinh.

    Attributes:
        span: The centre, the width, and the first and last value of the even coordinate.
    """

    span: Float[Array, "*batch 4"]
    cells: int = static()
    stretched: bool = static()

    @classmethod
    def between(cls, low: Any, high: Any, cells: int) -> Self:
        span = array_module(low, high).stack([low, high - low, 0 * low, 0 * low + 1], axis=-1)
        return cls(span, cells, stretched=False)

    @classmethod
    def about(cls, centre: Any, width: Any, low: Any, high: Any, cells: int) -> Self:
        """Even within `width` of the centre, and geometric from there to the ends."""
        xp = array_module(centre, width, low, high)
        ends = (xp.arcsinh((end - centre) / width) for end in (low, high))
        return cls(xp.stack([centre, width, *ends], axis=-1), cells, stretched=True)

    def line(self, position: Any) -> tuple[Array, Array]:
        """The line coordinate at positions counted in cells, and its slope."""
        centre, width, first, last = frozen(self.span)
        step = (last - first) / self.cells
        even = first + step * position
        if not self.stretched:
            return centre + width * even, jnp.broadcast_to(width * step, even.shape)
        rising, falling = jnp.exp(even) / 2, jnp.exp(-even) / 2  # sinh is several times slower
        return centre + width * (rising - falling), width * step * (rising + falling)

    def position(self, line: Array) -> Array:
        centre, width, first, last = frozen(self.span)
        even = (line - centre) / width
        even = jnp.arcsinh(even) if self.stretched else even
        return (even - first) * (self.cells / (last - first))

    def tabulate(self, model: Any) -> "Table":
        ends = jnp.asarray(model.support.ends)
        line, step = self.line(np.arange(2 * self.cells + 1) / 2)
        x, slope = from_line(ends, line)

        def formulas(model: Any, x: Array) -> Array:
            return jnp.stack([model.drift_at(x), model.volatility_at(x)])

        # Far out a formula may overflow, which would make every derivative NaN.
        rough = formulas(*frozen((model, x)))
        tame = (jnp.abs(rough) < _TAME).all(0) & (rough[1] > 1 / _TAME)
        values = formulas(model, jnp.where(tame, x, frozen(x)[jnp.argmax(tame)]))
        values = jnp.where(tame, values, jnp.clip(rough, -_TAME, _TAME))
        return Table(self, ends, x, slope * step, *values)


class Table(NamedTuple):
    """A model at the nodes of a mesh. `dx` is the states' slope in the position."""

    mesh: Mesh
    ends: Ends
    x: Column
    dx: Column
    drift: Column
    volatility: Column


def tables(values: Float[Array, " size"], model: Formulas, meshes: tuple) -> tuple:
    """The one program that is compiled for each model. Each of `meshes` can `tabulate` it."""
    return tuple(mesh.tabulate(model.at(values)) for mesh in meshes)


def tabulate(model: Formulas, meshes: tuple, active: Any = None) -> tuple:
    """For a batch."""
    active = np.ones(len(model.values), bool) if active is None else active
    return jax.tree.map(kept, evaluate([Stage(tables, (model, meshes))], model.values, active))
