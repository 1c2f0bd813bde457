"""The variance of a sum of dependent scores, and the covariance of the estimates."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from .linear import solve_positive


def lag_window(count: ArrayLike, memory: ArrayLike) -> tuple[Array, Array]:
    """The lags at which the window of `long_run_variance` starts to fall, and reaches zero."""
    flat = jnp.asarray(memory, dtype=int)
    return flat, flat + jnp.maximum(flat, jnp.ceil(jnp.cbrt(count) / 2).astype(int))


def long_run_variance(
    scores: Float[Array, "rows p"], count: ArrayLike, memory: ArrayLike
) -> Float[Array, "p p"]:
    """The variance of the sum of centred scores, allowing for their serial correlation.

    The lag window is flat up to `memory` rows, where a true model's scores are correlated, so
    it has no bias there. It then falls linearly, over a span that grows with `count`, the number
    of rows that are not padding, to take in the slower correlation that a wrong model leaves.
    """
    flat, end = lag_window(count, memory)
    totals = jnp.cumulative_sum(scores, axis=0, include_initial=True)
    rows = jnp.arange(len(scores) + 1)

    def triangle(width: Array) -> Array:
        """The autocovariances weighted by max(width - |lag|, 0), from moving sums."""
        inner = totals - totals[jnp.maximum(rows - width, 0)]
        tail = jnp.where((rows > len(scores) - width)[:, None], totals[-1] - totals, 0.0)
        return inner.T @ inner + tail.T @ tail

    wide = triangle(end)
    trapezoid = (wide - triangle(flat)) / (end - flat)
    # A triangle is never indefinite, so it stands in where a short series makes the trapezoid so.
    ridge = jnp.diag(1e-9 * jnp.diag(wide) / end + 1e-300)
    definite = jnp.isfinite(solve_positive(trapezoid + ridge, jnp.ones(len(wide)))).all()
    # Centring takes away about this share of the variance.
    kept = jnp.maximum(1 - (flat + end) / count, 0.25)
    return jnp.where(definite, trapezoid, wide / end) / kept


def flat_where_still(
    hessian: Float[Array, "p p"], gradient_cov: Float[Array, "p p"]
) -> Float[Array, "p p"]:
    """The Hessian, made singular along any direction in which no datum moves the gradient.

    The loss is flat there, but a curved ridge gives it a curvature just off the minimum.
    """
    scale = jnp.sqrt(jnp.abs(jnp.diag(gradient_cov))) + 1e-100
    outer, identity = jnp.outer(scale, scale), jnp.eye(len(scale))
    inverse = solve_positive(gradient_cov / outer + 1e-12 * identity, identity, force=True)
    kept = identity - 1e-12 * inverse
    return jnp.where(inverse.max() > 1e10, outer * (kept @ (hessian / outer) @ kept), hessian)


def sandwich(
    hessian: Float[Array, "p p"], gradient_cov: Float[Array, "p p"], units: ArrayLike = 1.0
) -> tuple[Float[Array, "p p"], Bool[Array, " p"]]:
    """The covariance of a minimiser, and which of its coordinates the loss leaves undetermined.

    A coordinate times its `units` is such that a change of one is large.
    """
    scale = jnp.sqrt(jnp.abs(jnp.diag(hessian))) + 1e-100
    outer, identity = jnp.outer(scale, scale), jnp.eye(len(scale))
    inverse = solve_positive(hessian / outer + 1e-12 * identity, identity)
    bread = inverse / outer
    cov = bread @ gradient_cov @ bread
    # Where the loss is not convex, the largest inflations still point at the flat direction.
    inflation = jnp.diag(solve_positive(hessian / outer + 1e-12 * identity, identity, force=True))
    concave = jnp.isnan(inverse).any() & ~(inflation < 0.1 * inflation.max())
    flat = (jnp.diag(inverse) > 1e9) | (jnp.diag(cov) * units**2 > 1e4) | (jnp.diag(hessian) == 0)
    return (cov + cov.T) / 2, flat | concave
