"""Derivatives through a chain of programs that are compiled apart, and so shared between chains."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from .compiling import for_active


class Stage(NamedTuple):
    """`function(point, *constants)` for each member of a batch. Points hold floating arrays alone."""

    function: Callable
    constants: tuple
    together: int = 1


def along(function: Callable, point: Any, directions: Any) -> tuple[Any, Any]:
    """A function's value, and its derivatives in directions that are stacked on a leading axis."""
    return jax.vmap(lambda one: jax.jvp(function, (point,), (one,)), out_axes=(None, 0))(directions)


def evaluate(stages: Sequence[Stage], point: Any, active: Any) -> Any:
    for function, constants, together in stages:
        point = _apply(active, together, function, constants, point)
    return point


def push_forward(stages: Sequence[Stage], point: Any, directions: Any, active: Any) -> list[tuple]:
    """The point and its slopes before each stage, and after the last."""
    jets = [(point, directions)]
    for function, constants, together in stages:
        jets.append(_push(active, together, function, constants, *jets[-1]))
    return jets


def pull_back(
    stages: Sequence[Stage], jets: list[tuple], gradient: Any, slopes: Any, active: Any
) -> tuple:
    """A gradient in the last point, and its slopes, as those in the first."""
    for (function, constants, together), jet in zip(stages[::-1], jets[-2::-1], strict=True):
        gradient, slopes = _pull(active, together, function, constants, *jet, gradient, slopes)
    return gradient, slopes


@for_active
def _apply(function: Callable, constants: tuple, point: Any) -> Any:
    return function(point, *constants)


@for_active
def _push(function: Callable, constants: tuple, point: Any, directions: Any) -> tuple:
    return along(lambda point: function(point, *constants), point, directions)


@for_active
def _pull(
    function: Callable, constants: tuple, point: Any, directions: Any, gradient: Any, slopes: Any
) -> tuple:
    def pull(inputs: tuple) -> Any:
        return jax.vjp(lambda point: function(point, *constants), inputs[0])[1](inputs[1])[0]

    return along(pull, (point, gradient), (directions, slopes))
