"""Cheap derivatives of a costly function that sees the parameters through a few numbers."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

_FEW = 4


@eqx.filter_custom_jvp
def through_bottleneck(arguments: tuple, *, function: Callable[..., Array]) -> Array:
    """`function(*arguments)`, differentiated once in each number that varies.

    Forward mode would run it again for every parameter, even those that it does not see.
    """
    return function(*arguments)


@through_bottleneck.def_jvp
def _by_jacobian(primals: Any, tangents: Any, *, function: Callable[..., Array]) -> Any:
    structure: Any
    leaves, structure = jax.tree.flatten(primals[0])
    changes = {i: t for i, t in enumerate(structure.flatten_up_to(tangents[0])) if t is not None}
    numbers, unravel = ravel_pytree({i: leaves[i] for i in changes})
    change = ravel_pytree(changes)[0]

    def along(direction: Array) -> tuple[Array, Array]:
        def call(numbers: Array) -> Array:
            varied = unravel(numbers)
            return function(*structure.unflatten(varied.get(i, a) for i, a in enumerate(leaves)))

        return jax.jvp(call, (numbers,), (direction,))

    if len(numbers) > _FEW:
        return along(change)
    value, slopes = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(numbers)))
    return value, sum(slope * step for slope, step in zip(slopes, change, strict=True))
