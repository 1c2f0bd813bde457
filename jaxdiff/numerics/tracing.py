"""The one place that tells eager calls from traced ones.

An algorithm that is written with these runs in Python on concrete arrays, where it may skip work
and choose what to compile; and as a part of the caller's program under `jit`, `vmap` or `grad`.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PyTree

Tree = TypeVar("Tree")


class Captured:
    """Stands for tracers that a function reads from an enclosing scope."""


def is_traced(*trees: PyTree) -> bool:
    return any(map(_is_tracer, set(map(type, jax.tree.leaves(trees)))))


@functools.lru_cache(64)
def _is_tracer(kind: Any) -> bool:
    return issubclass(kind, (jax.core.Tracer, Captured))


def array_module(*trees: PyTree) -> Any:
    """NumPy where it will do, since each new operation of `jax.numpy` is a compilation."""
    return jnp if is_traced(trees) else np


def on_host(tree: Tree) -> Tree:
    """Concrete arrays as NumPy's. Tracers stay."""

    def fetched(leaf: Any) -> Any:
        concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
        return np.asarray(leaf) if concrete else leaf

    return jax.tree.map(fetched, tree)


def possibly(mask: Any) -> bool:
    """Whether any entry may be true."""
    return is_traced(mask) or bool(np.any(mask))


def frozen(tree: Tree) -> Tree:
    """`stop_gradient` for a tree that may hold more than arrays."""
    if not is_traced(tree):
        return tree
    return jax.tree.map(
        lambda a: jax.lax.stop_gradient(a) if isinstance(a, jax.core.Tracer) else a, tree
    )


def select(condition: ArrayLike, chosen: Tree, other: Tree) -> Tree:
    """`where` for two like trees, along their leading axes."""
    xp = array_module(condition, chosen, other)

    def where(a: Any, b: Any) -> Any:
        if not eqx.is_array_like(a) or a is b:
            return a
        trailing = (1,) * (max(np.ndim(a), np.ndim(b)) - np.ndim(condition))
        return xp.where(xp.reshape(condition, np.shape(condition) + trailing), a, b)

    return jax.tree.map(where, chosen, other)


def iterate(
    step: Callable[[Tree], Tree], state: Tree, going: Callable[[Tree], Any], *reads: PyTree
) -> Tree:
    """Repeat `step` while any entry of `going(state)` holds. It also `reads` those trees."""
    if is_traced(state, reads):
        return jax.lax.while_loop(lambda state: jnp.any(going(state)), step, state)
    while np.any(going(state)):
        state = step(state)
    return state


def in_turn(
    step: Callable[[Tree], tuple[Tree, Any]],
    state: Tree,
    going: Callable[[Tree], Any],
    most: int,
    *reads: PyTree,
) -> list[Any]:
    """The results of up to `most` steps. A trace holds the step once, and takes them all."""
    if not is_traced(state, reads):
        results: list[Any] = []
        while not results or (len(results) < most and np.any(going(state))):
            state, result = step(state)
            results.append(result)
        return results
    rest: list[Any] = [None]

    def body(state: Tree, _: None) -> tuple[Tree, Any]:
        state, result = step(state)
        arrays, rest[0] = eqx.partition(result, eqx.is_array)
        return state, arrays

    stacked = jax.lax.scan(body, state, length=most)[1]
    return [eqx.combine(jax.tree.map(lambda a, i=i: a[i], stacked), *rest) for i in range(most)]


def for_all(function: Callable, rows: np.ndarray, *reads: PyTree) -> list[Any]:
    """The function of each row. A trace holds it once."""
    if len(rows) == 1 or not is_traced(reads):
        return [function(row) for row in rows]
    stacked = jax.lax.map(function, rows)
    return [jax.tree.map(lambda a, i=i: a[i], stacked) for i in range(len(rows))]
