"""What every family of filters offers."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..formulas import Formulas
from ..numerics.batching import column
from ..numerics.stages import Stage
from ..observations.additive import Additive
from ..observations.base import Observation
from ..series import Series
from ..transitions import Transition
from .posterior import Posterior


class StateSpace(NamedTuple):
    """The model as a filter sees it.

    Attributes:
        dynamics: The process, as the filter's `stages` leave its tables.
        noise: The law of the errors, or `None` if the observations are exact.
        stationary: Whether each path starts from the stationary law, and not a flat one.
    """

    dynamics: Any
    noise: Formulas | None
    stationary: Bool[Array, ""]
    transition: Transition

    @property
    def observation(self) -> Observation | None:
        return None if self.noise is None else Additive(self.noise.built)


@dataclasses.dataclass(frozen=True)
class Filter(abc.ABC):
    """A family's static sizes. Each instance is a program of its own, for all models.

    Its methods are for one series, unless they say otherwise. A `layout` says where the nodes lie:
    it is chosen for parameters near the estimate, and held fixed while they move.
    """

    together: ClassVar[int] = 1  # how many members of a batch suit a CPU core at once

    def _replace(self, **sizes: Any) -> Self:
        return dataclasses.replace(self, **sizes)

    @property
    def cost(self) -> float:
        """About the multiplications in a row. Coarser filters come first."""
        return 0.0

    def arrange(self, series: Series) -> Series:
        """The series with the rows that `log_terms` wants."""
        return series

    def stages(self, series: Series, layout: Any, stationary: Array) -> list[Stage]:
        """For a batch, what makes its `dynamics` of the model's tables on the layout's meshes."""
        return []

    def place(self, system: StateSpace, series: Series, layout: Any, active: Array) -> Any:
        """For a batch, whatever nodes follow the parameters. No derivative passes through them."""
        return None

    def essentials(self, dynamics: Any, layout: Any) -> tuple["Filter", Any, Any]:
        """These three, less what `log_terms` does not read, so that filters share programs."""
        return self, dynamics, layout

    @abc.abstractmethod
    def log_terms(
        self, system: StateSpace, series: Series, layout: Any, placed: Any
    ) -> Float[Array, " rows"]:
        """The log-density of each observation, given those before it."""

    def posterior(
        self, system: StateSpace, series: Series, layout: Any, levels: Array
    ) -> Posterior:
        """The state in each row, with its quantiles at `levels`; if the filter follows it."""
        raise NotImplementedError

    def lighter(self) -> "Filter | None":
        """A filter that costs far less, and may serve for the Hessian."""
        return None

    def for_states(self) -> "Filter":
        """The filter whose `posterior` is as accurate as this one's likelihood."""
        return self


class ExactFilter(Filter):
    """One that has no nodes, and so no error to measure."""

    @abc.abstractmethod
    def mesh(self, series: Series, centre: Array) -> Any:
        """For a batch, what can `tabulate` the model for it, given a state near the data."""


def scan_blocks(
    function: Callable[[Any, Array], tuple[Any, Any]], carry: Any, series: Series, size: int
) -> Any:
    """Join what `function(carry, rows)` gives for each block of rows, and zeros for the padding.

    A block is recomputed for its gradient, so memory does not grow with the series.
    """
    rows: Any = np.arange(size := np.gcd(len(series.y), size), dtype=np.int32)
    if size == len(series.y):
        return function(carry, rows)[1]
    function = eqx.filter_jit(function)  # traced once, for both the shapes and the loop
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, carry, rows)[1])

    @jax.checkpoint
    def block(carry: Any, start: Array) -> tuple[Any, Any]:
        return jax.lax.cond(
            start < series.length, lambda: function(carry, start + rows), lambda: (carry, nothing)
        )

    blocks = jax.lax.scan(block, carry, np.arange(0, len(series.y), size, dtype=np.int32))[1]
    return jax.tree.map(lambda values: jax.lax.collapse(values, 0, 2), blocks)


def map_blocks(function: Callable[[Array], Any], series: Series, size: int) -> Any:
    return scan_blocks(lambda _, rows: (None, function(rows)), None, series, size)


def at_rows(tree: Any, rows: Array) -> Any:
    """Every array of a tree at some rows; beyond the ends, at the nearer one."""
    return jax.tree.map(lambda values: jnp.asarray(values).take(rows, axis=0, mode="clip"), tree)


def observed(series: Series, rows: Array) -> Any:
    """Some rows' values, mask and inputs, shaped to broadcast against their nodes."""
    return column(at_rows((series.values, series.mask, series.inputs), rows))
