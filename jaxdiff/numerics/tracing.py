"""Telling eager calls, which may raise and retry, from traced ones, which cannot."""

from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, PyTree

Tree = TypeVar("Tree")


def is_traced(*trees: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_staged(*trees: PyTree) -> bool:
    """Like `is_traced`, but also true of plain arrays inside a caller's `jit`."""
    return is_traced(trees, jax.lax.neg(0))


def reads(function: Callable, *arguments: PyTree) -> list[bool]:
    """For each array among the arguments, whether the function's formula mentions it."""
    jaxpr = eqx.filter_make_jaxpr(function)(*arguments)[0].jaxpr
    uses = [*jaxpr.outvars, *(value for step in jaxpr.eqns for value in step.invars)]
    return [any(value is argument for value in uses) for argument in jaxpr.invars]


def frozen(tree: PyTree) -> PyTree:
    """`stop_gradient` for a tree that may hold functions as well as arrays."""
    arrays, rest = eqx.partition(tree, eqx.is_array)
    return eqx.combine(jax.lax.stop_gradient(arrays), rest)


def select(condition: ArrayLike, chosen: Tree, other: Tree) -> Tree:
    """`where` for two like trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)
