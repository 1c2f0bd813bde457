"""The speed measure exp(∫2b/σ²)/σ², from which every long-run property of a diffusion follows."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from ..numerics.interpolation import accumulate, simpson
from .table import Table

Edges = Float[Array, " edges"]

_FADED = 6.0  # the least fall of the log-mass towards both ends of a mesh, if the measure is finite


class SpeedMeasure(NamedTuple):
    """The measure at the edges of a table's cells.

    Attributes:
        exponent: ∫2b/σ², which is minus the logarithm of the scale density.
        log_density: The measure for each unit of the state.
        log_mass: That for each cell; -inf where the model is not finite.
    """

    exponent: Edges
    log_density: Edges
    log_mass: Edges

    @classmethod
    def of(cls, table: Table, origin: Array | int, steepest: float = 1e200) -> Self:
        """Integrate from the edge `origin`, by at most `steepest` in any one cell."""
        rises = simpson(2 * table.drift / table.volatility * (table.dx / table.volatility))
        exponent = accumulate(jnp.clip(jnp.nan_to_num(rises), -steepest, steepest), origin)
        log_density = exponent - 2 * jnp.log(table.volatility[::2])
        log_mass = log_density + jnp.log(jnp.abs(table.dx[::2]))
        return cls(exponent, log_density, jnp.where(jnp.isfinite(log_mass), log_mass, -np.inf))

    @property
    def is_finite(self) -> Array:
        mass, known = self.log_mass, jnp.isfinite(self.log_mass)
        ends = mass[jnp.argmax(known)], mass[::-1][jnp.argmax(known[::-1])]
        return jnp.maximum(*ends) < mass.max() - _FADED

    @property
    def log_total(self) -> Array:
        return logsumexp(self.log_mass)
