"""A table read as a model again, for code that asks for the formulas at states of its own."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..numerics.interpolation import interpolate
from .diffusion import Diffusion, Scalar
from .domain import Domain, to_line
from .table import Table


class Tabulated(Diffusion):
    """`bounded` says which ends of the domain are finite."""

    table: Table
    bounded: tuple[bool, bool] = eqx.field(static=True)

    @property
    def support(self) -> Domain:
        low, high = self.table.ends
        return Domain(low if self.bounded[0] else None, high if self.bounded[1] else None)

    def drift(self, x: Scalar) -> Scalar:
        return self._at(self.table.drift, x)

    def volatility(self, x: Scalar) -> Scalar:
        return self._at(self.table.volatility, x)

    def _at(self, column: Float[Array, " nodes"], x: Scalar) -> Scalar:
        position = self.table.mesh.position(to_line(self.table.ends, jnp.asarray(x)))
        return interpolate(column[:, None], 2 * position)[0]
