"""Exact observations of a model whose transition law is known: nothing is left to integrate."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..series import Series
from .base import ExactFilter, StateSpace


class _Transitions(NamedTuple):
    """The model's table is each row's log-density. `centre` stands in for absent states."""

    series: Series
    centre: Float[Array, ""]

    def tabulate(self, model: Any) -> Float[Array, " rows"]:
        series = self.series
        x = jnp.where(series.mask, series.y, self.centre)
        moved = series.mask & ~series.first & (series.gaps > 0)
        dt = series.dt if series.steps is None else jnp.where(moved, series.steps, series.dt)
        return jnp.where(moved, model.transition_law(jnp.roll(x, 1), dt).log_density(x), 0.0)


@dataclasses.dataclass(frozen=True)
class ClosedForm(ExactFilter):
    """The likelihood given each path's first observation."""

    def __str__(self) -> str:
        return "closed-form transition densities"

    def arrange(self, series: Series) -> Series:
        return series if series.is_complete else series.only(series.mask)

    def mesh(self, series: Series, centre: Array) -> _Transitions:
        return _Transitions(series, centre)

    def log_terms(
        self, system: StateSpace, series: Series, layout: Any, placed: None
    ) -> Float[Array, " rows"]:
        return system.dynamics[0]
