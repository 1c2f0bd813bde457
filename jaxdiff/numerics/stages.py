"""Derivatives through a chain of programs that are compiled apart, and so shared between chains."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax

from .compiling import for_active


class Stage(NamedTuple):
    """`function(point, *constants)` for each member of a batch. Points hold floats alone."""

    function: Callable
    constants: tuple
    together: int = 1


def along(function: Callable, point: Any, *jets: Any) -> tuple:
    """A function's value, and its derivatives along some curves through a point.

    `jets` are the curves' velocities, and perhaps their accelerations, stacked on a leading axis.
    As many derivatives come back. In both, `None` marks what does not move, and costs nothing.
    """

    def first(point: Any, velocity: Any) -> tuple[Any, Any]:
        return eqx.filter_jvp(function, (point,), (velocity,))

    def derivatives(*jet: Any) -> tuple:
        if len(jet) == 1:
            return first(point, *jet)
        found, (_, second) = eqx.filter_jvp(first, (point, jet[0]), jet)
        return *found, second

    if not jets:
        return (function(point),)
    return jax.vmap(derivatives, out_axes=(None, *[0] * len(jets)))(*jets)


def push_forward(stages: Sequence[Stage], active: Any, point: Any, *jets: Any) -> tuple:
    """`along` for a batch, through each stage in turn."""
    found = point, *jets
    for function, constants, together in stages:
        found = _push(active, together, function, constants, *found, lazy=True)
    return found


def evaluate(stages: Sequence[Stage], point: Any, active: Any) -> Any:
    return push_forward(stages, active, point)[0]


@for_active
def _push(function: Callable, constants: tuple, point: Any, *jets: Any) -> tuple:
    return along(lambda point: function(point, *constants), point, *jets)
