"""The one place that says how programs are compiled."""

from collections.abc import Callable
from typing import TypeVar

import equinox as eqx

Function = TypeVar("Function", bound=Callable)


def compiled(function: Function) -> Function:
    """`jit`, with every argument that is not an array held static."""
    return eqx.filter_jit(function)
