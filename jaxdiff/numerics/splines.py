"""B-splines with equally spaced knots on [0, 1]."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float


def bspline_basis(u: ArrayLike, intervals: int, degree: int) -> Float[Array, "*points size"]:
    """Evaluate the `intervals + degree` B-splines at `u`, which is clipped to [0, 1]."""
    position = jnp.clip(jnp.asarray(u)[..., None], 0.0, 1.0) * intervals
    cell = jnp.minimum(jnp.floor(position), intervals - 1)
    fraction = position - cell
    # De Boor's recursion, for the degree + 1 splines that do not vanish in the cell.
    pieces = [jnp.ones_like(fraction)]
    for d in range(1, degree + 1):
        padded = [0 * fraction, *pieces, 0 * fraction]
        pieces = [
            ((fraction + d - j) * padded[j] + (j + 1 - fraction) * padded[j + 1]) / d
            for j in range(d + 1)
        ]
    offset = jnp.arange(intervals + degree) - cell
    return jnp.select([offset == j for j in range(degree + 1)], pieces)


def refinement(intervals: int, degree: int) -> Float[np.ndarray, "fine coarse"]:
    """The matrix that re-expresses a spline's coefficients on twice as many intervals."""
    matrix = np.zeros((2 * intervals + degree, intervals + degree))
    for fine, coarse in np.ndindex(matrix.shape):
        shift = fine + degree - 2 * coarse
        if shift >= 0:
            matrix[fine, coarse] = math.comb(degree + 1, shift) / 2**degree
    return matrix
