"""Small dense linear algebra that vectorises across a batch on any device."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def solve_positive(
    matrix: Float[Array, "p p"], rhs: Float[Array, " p *columns"], *, force: bool = False
) -> Float[Array, " p *columns"]:
    """Solve a symmetric system by Gauss–Jordan sweeps.

    A matrix that is not positive definite gives NaN. With `force`, its negative pivots change
    sign instead, which solves a nearby positive definite system.
    """
    size = len(matrix)
    diagonal = jnp.abs(jnp.diag(matrix))

    def sweep(k: Array, table: Array) -> Array:
        row, column = table[k], table[:, k]
        if force:
            floor = jnp.where(row[k] > 0, 0.0, 0.01 * diagonal[k])
            row = row / jnp.maximum(jnp.abs(row[k]), floor)
        else:
            row = row / jnp.where(row[k] > 0, row[k], jnp.nan)
        return jnp.where(jnp.arange(size)[:, None] == k, row, table - jnp.outer(column, row))

    table = jax.lax.fori_loop(0, size, sweep, jnp.column_stack([matrix, rhs]))
    return table[:, size:].reshape(rhs.shape)
