"""The stationary law of any scalar diffusion, in any units."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from ..numerics.interpolation import interpolate
from ..numerics.tracing import frozen
from .domain import clearance, from_line, to_line
from .speed import SpeedMeasure
from .table import Mesh, Table

ZOOMS = 4
_CELLS = 768
_NEGLIGIBLE = 30.0  # a drop in log-density beyond which mass is ignored
_CLIFF = 1e3  # steeper rises, far from the mass, would round away the slopes near it


def everywhere(is_line: bool) -> Mesh:
    """A mesh over all that floats can hold."""
    reach, width = (1e30, 1e-30) if is_line else (92.0, 100.0)
    return Mesh.about(0.0, width, -reach, reach, _CELLS)


def zoomed(table: Table) -> Mesh:
    """A mesh that is closer about the speed measure's mass."""
    mass = SpeedMeasure.of(table, 0, _CLIFF).log_mass

    def bracket(drop: float) -> Array:
        inside = mass > mass.max() - drop
        edges = jnp.stack([jnp.argmax(inside) - 1, _CELLS + 1 - jnp.argmax(inside[::-1])])
        return table.mesh.line(jnp.clip(edges, 0, _CELLS))[0]

    (left, right), (low, high) = bracket(2.0), bracket(_NEGLIGIBLE)
    return Mesh.about((left + right) / 2, (right - left) / 2, low, high, _CELLS)


class StationaryLaw(eqx.Module):
    """The law that a diffusion settles to. Where there is none, every value is NaN.

    Attributes:
        exists: Whether the diffusion has a stationary law.
        nodes: Increasing states that cover its mass.
        weights: The probability of each node, for expectations.
        table: The model on them.
    """

    exists: Bool[Array, ""]
    nodes: Float[Array, " nodes"]
    weights: Float[Array, " nodes"]
    table: Table
    _log_density: Float[Array, " nodes"]
    _model: Any

    def __init__(self, table: Table, model: Any = None) -> None:
        """Without the `model`, the density is zero beyond the table."""
        speed = SpeedMeasure.of(table, 0, _CLIFF)
        self.exists = speed.is_finite
        self.nodes = table.x[::2]
        self.table = table
        self._model = model
        total = jnp.where(self.exists, speed.log_total, jnp.nan)
        self.weights, self._log_density = jnp.exp(speed.log_mass - total), speed.log_density - total

    @classmethod
    def of(cls, model: Any) -> Self:
        first, still = everywhere(model.support.is_line), frozen(model)
        mesh = jax.lax.fori_loop(0, ZOOMS, lambda _, mesh: zoomed(mesh.tabulate(still)), first)
        return cls(mesh.tabulate(model), model)

    def expectation(self, function: Callable[[Array], Array]) -> Float[Array, ""]:
        """The mean of an elementwise function of the state."""
        return self.weights @ function(self.nodes)

    @property
    def mean(self) -> Float[Array, ""]:
        """The mean."""
        return self.weights @ self.nodes

    @property
    def sd(self) -> Float[Array, ""]:
        """The standard deviation."""
        return jnp.sqrt(self.weights @ (self.nodes - self.mean) ** 2)

    def log_density(self, x: ArrayLike) -> Float[Array, "..."]:
        """The logarithm of the density."""
        mesh, ends = self.table[:2]
        inside = clearance(ends, jnp.asarray(x)) > 0
        line = to_line(ends, jnp.where(inside, x, self.nodes[_CELLS // 2]))
        position = mesh.position(line)
        if self._model is None:
            inside &= (position >= 0) & (position <= _CELLS)
            found = interpolate(self._log_density[:, None], position)[0]
        else:
            edge = jnp.clip(jnp.round(position), 0, _CELLS).astype(int)
            found = self._log_density[edge] + jnp.vectorize(self._change)(mesh.line(edge)[0], line)
        return jnp.where(inside, found, jnp.where(self.exists, -jnp.inf, jnp.nan))

    def _change(self, start: Array, stop: Array) -> Array:
        """The change of the log-density between two points of the line."""
        cells = 8
        line = start + (stop - start) * np.linspace(0, 1, 2 * cells + 1)
        x, slope = from_line(self.table.ends, line)
        formulas = self._model.drift_at(x), self._model.volatility_at(x)
        table = Table(*self.table[:2], x, slope * (stop - start) / cells, *formulas)
        log_density = SpeedMeasure.of(table, 0).log_density
        return log_density[-1] - log_density[0]

    def density(self, x: ArrayLike) -> Float[Array, "..."]:
        """The density."""
        return jnp.exp(self.log_density(x))

    @property
    def _levels(self) -> Float[Array, " nodes"]:
        return jnp.cumsum(self.weights) - self.weights / 2

    def cdf(self, x: ArrayLike) -> Float[Array, "..."]:
        """The distribution function."""
        scale = self.nodes[_CELLS // 2 + 1] - self.nodes[_CELLS // 2]  # interp assumes O(1) gaps
        return jnp.interp(x / scale, self.nodes / scale, self._levels, left=0.0, right=1.0)

    def quantile(self, p: ArrayLike) -> Float[Array, "..."]:
        """The inverse of the distribution function."""
        position = jnp.interp(p, self._levels, np.arange(_CELLS + 1.0))
        x = from_line(self.table.ends, self.table.mesh.line(position)[0])[0]
        return jnp.where(self.exists, x, jnp.nan)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Independent draws."""
        return self.quantile(jax.random.uniform(key, shape))
