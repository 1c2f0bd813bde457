"""Passes over a long series in runs that fit the cache, without arrays of its length."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

Sums = TypeVar("Sums")
State = TypeVar("State")

WIDTH = 8192


def over_chunks(
    terms: Callable[[Int[Array, " width"]], Sums],
    total: Int[Array, ""],
    width: int,
    combine: Callable[[Array, Array], Array] = jnp.add,
    identity: float = 0.0,
) -> Sums:
    """Combine `terms(indices)` over consecutive runs of `width` indices that cover `total`."""
    offsets = jnp.arange(width)
    terms = jax.jit(terms)  # traced once, for both the shapes and the loop
    start = jax.tree.map(lambda leaf: jnp.full_like(leaf, identity), jax.eval_shape(terms, offsets))

    def add(chunk: Array, sums: Sums) -> Sums:
        return jax.tree.map(combine, sums, terms(chunk * width + offsets))

    return jax.lax.fori_loop(0, -(-total // width), add, start)


def enumerate_flags(
    flags: Callable[[Int[Array, " width"]], Bool[Array, " width"]],
    record: Callable[[State, Array, Array, Array], State],
    state: State,
    length: int,
) -> tuple[Int[Array, ""], State]:
    """Count the flags among `length` indices, calling `record(state, indices, flags, ranks)`.

    An index's rank is the number, from zero, of the last flag at or before it.
    """
    offsets = jnp.arange(min(WIDTH, length), dtype=jnp.int32)

    def advance(carry: tuple[Array, State], start: Array) -> tuple[tuple[Array, State], None]:
        count, state = carry
        index = start + offsets
        flagged = flags(index) & (index < length)
        counts = count + jnp.cumsum(flagged, dtype=jnp.int32)
        return (counts[-1], record(state, index, flagged, counts - 1)), None

    starts = jnp.arange(0, length, len(offsets), dtype=jnp.int32)
    return jax.lax.scan(advance, (jnp.int32(0), state), starts)[0]
