"""Telling eager calls, which may raise and retry, from traced ones, which cannot."""

import equinox as eqx
import jax
from jaxtyping import PyTree


def is_traced(*trees: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def frozen(tree: PyTree) -> PyTree:
    """`stop_gradient` for a tree that may hold functions as well as arrays."""
    arrays, rest = eqx.partition(tree, eqx.is_array)
    return eqx.combine(jax.lax.stop_gradient(arrays), rest)
