"""Small dense linear algebra that vectorises across a batch on any device.

Not `jnp.linalg`: on the CPU its batched calls wait on XLA's own thread pool, and deadlock when
as many chunks run at once as there are cores.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact


def _eliminate(matrix: Array, rhs: Array, pivot: Callable[[Array, Array], Array]) -> Array:
    """Gauss–Jordan sweeps in order, each dividing by `pivot(entry, row)`."""
    size = len(matrix)

    def sweep(k: Array, table: Array) -> Array:
        row = table[k] / pivot(table[k, k], k)
        return jnp.where(jnp.arange(size)[:, None] == k, row, table - jnp.outer(table[:, k], row))

    table = jax.lax.fori_loop(0, size, sweep, jnp.column_stack([matrix, rhs]))
    return table[:, size:].reshape(rhs.shape)


def solve_positive(
    matrix: Float[Array, "p p"], rhs: Float[Array, " p *columns"], *, force: bool = False
) -> Float[Array, " p *columns"]:
    """Solve a symmetric system.

    A matrix that is not positive definite gives NaN. With `force`, its negative pivots change
    sign instead, which solves a nearby positive definite system.
    """

    def pivot(entry: Array, k: Array) -> Array:
        mended = jnp.maximum(-entry, 0.01 * jnp.abs(matrix[k, k])) if force else jnp.nan
        return jnp.where(entry > 0, entry, mended)

    return _eliminate(matrix, rhs, pivot)


@jax.custom_jvp
def inverse(matrix: Inexact[Array, "n n"]) -> Inexact[Array, "n n"]:
    """The inverse of a matrix that needs no pivoting, such as a generator's resolvent."""
    index = jnp.arange(len(matrix))

    def sweep(k: Array, table: Array) -> Array:
        # In place: the column that a sweep clears holds that of the inverse from then on.
        row = jnp.where(index == k, 1.0, table[k]) / table[k, k]
        cleared = jnp.where(index == k, 0.0, table) - jnp.outer(table[:, k], row)
        return jnp.where(index[:, None] == k, row, cleared)

    return jax.lax.fori_loop(0, len(matrix), sweep, matrix)


@inverse.defjvp
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = inverse(*primals)
    return result, -result @ tangents[0] @ result


def whitening(cov: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """A lower triangular W with W cov Wᵀ = I."""
    size = len(cov)

    def sweep(k: Array, table: Array) -> Array:
        row = table[k] / jnp.sqrt(table[k, k])
        below = jnp.where(jnp.arange(size) > k, row[:size], 0.0)
        return (table - jnp.outer(below, row)).at[k].set(row)

    return jax.lax.fori_loop(0, size, sweep, jnp.column_stack([cov, jnp.eye(size)]))[:, size:]
