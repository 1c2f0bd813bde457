"""Declaring parameters, and the ranges that they live in."""

import dataclasses
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from .numerics.tracing import array_module, is_traced

Parameter = Any  # given as a number or an array, and held as a float array


class Range(NamedTuple):
    """An open interval with static ends, and its smooth map from the real line."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def is_real(self) -> bool:
        return self == Range()

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.high - self.low)

    def contains(self, value: Any) -> Bool[Array, "..."]:
        return (value > self.low) & (value < self.high)

    def check(self, name: str, value: ArrayLike) -> None:
        if not is_traced(value) and not np.all(self.contains(np.asarray(value))):
            raise ValueError(
                f"{name} = {value} is outside its range. Give a finite value strictly between "
                f"{self.low:g} and {self.high:g}."
            )


def bounded(low: float, high: float, **field: Any) -> Any:
    """Declare a parameter strictly between `low` and `high`; either may be infinite.

    Keywords, such as `default`, go to `equinox.field`.
    """
    if not low < high:
        raise ValueError(f"bounded({low}, {high}) is empty: give low < high.")
    return eqx.field(metadata={"range": Range(float(low), float(high))}, **field)


def positive(**field: Any) -> Any:
    """Declare a parameter greater than zero."""
    return bounded(0.0, math.inf, **field)


def real(**field: Any) -> Any:
    """Declare a parameter of either sign. A bare field means the same."""
    return bounded(-math.inf, math.inf, **field)


def constant(**field: Any) -> Any:
    """Declare a value that is never estimated. Changing it recompiles nothing."""
    return eqx.field(metadata={"constant": True}, **field)


def range_of(field: dataclasses.Field) -> Range:
    return field.metadata.get("range", Range())


def is_parameter(field: dataclasses.Field) -> bool:
    structural = field.type in (int, bool, str, "int", "bool", "str")
    return not (structural or field.metadata.get("static") or field.metadata.get("constant"))


class Parametrised(eqx.Module):
    """A module whose numbers are checked against their ranges and held as float arrays."""

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, value = f"{type(self).__name__}.{field.name}", getattr(self, field.name)
            if "range" in field.metadata and isinstance(value, str):
                raise TypeError(f"{name} = {value!r} is text. Give a number.")
            if is_parameter(field) and eqx.is_array_like(value):
                range_of(field).check(name, value)
            elif not (field.metadata.get("constant") and isinstance(value, float)):
                continue
            floats = array_module(value).asarray(value, float)
            object.__setattr__(self, field.name, jax.device_put(floats))

    def formulas(self, x: Float[Array, ""]) -> Any:
        """All that a subclass's own code computes, at one argument."""
        raise NotImplementedError

    def _overrides(self, name: str) -> bool:
        owner = next(kind for kind in type(self).__mro__ if name in vars(kind))
        return not owner.__module__.startswith("jaxdiff.")
