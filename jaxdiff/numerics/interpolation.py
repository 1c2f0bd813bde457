"""Calculus on values at evenly spaced nodes, which are counted by their index."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_POINTS = 6  # of each local polynomial
_LAGRANGE = np.linalg.inv(np.vander(np.arange(_POINTS) - (_POINTS - 1) / 2, increasing=True))
_DIFFERENCES = np.array([45.0, -9.0, 1.0]) / 60  # central, of order six


def _stencil(position: Array, size: Array | int) -> tuple[Array, Array]:
    """The first of the nodes about each position, and their weights."""
    position = jnp.clip(position, 0, size - 1)
    first = jnp.clip(jnp.floor(position) - (_POINTS // 2 - 1), 0, size - _POINTS)
    offset = position - first - (_POINTS - 1) / 2
    return first.astype(jnp.int32), jnp.polyval(_LAGRANGE[::-1], offset[..., None])


def interpolate(
    table: Float[Array, "nodes fields"], position: Float[Array, "*shape"]
) -> Float[Array, "fields *shape"]:
    """Each field by a local quintic; beyond the nodes, its value at the nearer end."""
    rows, weights = _stencil(position.ravel(), len(table))
    near = jax.vmap(lambda row: jax.lax.dynamic_slice_in_dim(table, row, _POINTS))(rows)
    # A sum is stored, where XLA would redo a formula's work for each of its users.
    return (jnp.moveaxis(near, -1, 0) * weights).sum(-1).reshape(-1, *position.shape)


def interpolate_pairs(
    table: Float[Array, "nodes nodes"], size: Array, row: Array, column: Array
) -> Float[Array, "..."]:
    """A function of two positions, which broadcast, from a table's first `size` nodes."""
    (rows, down), (columns, across) = _stencil(row, size), _stencil(column, size)
    corners = jnp.broadcast_arrays(rows, columns)
    near = jax.vmap(lambda *corner: jax.lax.dynamic_slice(table, corner, (_POINTS, _POINTS)))(
        *(a.ravel() for a in corners)
    ).reshape(*corners[0].shape, _POINTS, _POINTS)
    return ((near * across[..., None, :]).sum(-1) * down).sum(-1)


def invert(values: Float[Array, " nodes"], targets: Any, ends: Any) -> tuple[Array, Array]:
    """Where, between two nodes, increasing values reach the targets; and their slopes there."""

    def newton(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        position = state[0]
        found, slope = jax.jvp(
            lambda p: interpolate(values[:, None], p)[0], (position,), (jnp.ones_like(position),)
        )
        return position + jnp.clip((targets - found) / slope, -0.5, 0.5), slope

    guess = jnp.clip((values < targets[:, None]).sum(1), ends[0] + 1, ends[1]) - 0.5
    position, slope = jax.lax.fori_loop(0, 5, newton, (guess, guess))
    return jnp.clip(position, *ends), slope


def interpolate_linearly(values: Float[Array, " nodes"], position: Array) -> Float[Array, "..."]:
    first = jnp.clip(position, 0, len(values) - 2).astype(jnp.int32)
    below, above = (values.at[first + k].get(mode="promise_in_bounds") for k in (0, 1))
    return below + (position - first) * (above - below)


def differentiate(values: Float[Array, " nodes"]) -> Float[Array, " nodes"]:
    """The slope at each node. It is spoilt in the three nodes at each end."""
    size, padded = len(values), jnp.pad(values, 3)
    changes = [padded[3 + k : 3 + k + size] - padded[3 - k : 3 - k + size] for k in (1, 2, 3)]
    return _DIFFERENCES @ jnp.stack(changes)


def simpson(values: Float[Array, "... nodes"]) -> Float[Array, "... cells"]:
    """The integral from each even node to the next."""
    pairs = values[..., :-1].reshape(*values.shape[:-1], -1, 2)
    ends = jnp.concatenate([pairs[..., 1:, 0], values[..., -1:]], -1)
    return (pairs[..., 0] + 4 * pairs[..., 1] + ends) / 6


def accumulate(cells: Float[Array, " cells"], origin: Array | int) -> Float[Array, " cells+1"]:
    """Running sums outwards from a node, so that a steep end cannot round the rest away."""
    after = jnp.arange(len(cells)) >= origin
    sides = jnp.stack([jnp.where(after, cells, 0.0), jnp.where(after, 0.0, cells)[::-1]])
    sums = jnp.cumsum(sides, axis=1)
    return jnp.append(0.0, sums[0]) - jnp.append(sums[1, ::-1], 0.0)
