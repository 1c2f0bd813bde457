"""A curve that is linear in its coefficients, and what an estimator hands back."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Curve(eqx.Module):
    """basis(x) · coefficients, or its exponential if `logarithmic`."""

    basis: Callable[[Array], Array]
    coefficients: Float[Array, " k"]
    covariance: Float[Array, "k k"]
    logarithmic: bool = eqx.field(static=True, default=False)

    def __call__(self, x: Array) -> Array:
        value = self.basis(x) @ self.coefficients
        return jnp.exp(value) if self.logarithmic else value

    def shifted(self, x: Array, sds: Array) -> Array:
        """The estimate at `x`, moved by `sds` standard deviations."""
        design = self.basis(x)
        variance = jnp.sum(design @ self.covariance * design, axis=-1)
        value = design @ self.coefficients + sds * jnp.sqrt(jnp.maximum(variance, 0.0))
        return jnp.exp(value) if self.logarithmic else value


class Spaces(eqx.Module):
    """`BlockMeans`' estimate of σ² in each space, the one with 2^m intervals in row m.

    Attributes:
        dimension: The number of splines.
        contrast: The mean squared residual.
        penalty: What is added to it; infinite for a space too large for the data.
        chosen: The row in which their sum is least.
    """

    basis: Callable[[Array], Array]
    coefficients: Float[Array, "spaces k"]
    dimension: Int[Array, " spaces"]
    contrast: Float[Array, " spaces"]
    penalty: Float[Array, " spaces"]
    chosen: Int[Array, ""]

    def variance(self, x: Float[Array, " points"]) -> Float[Array, "spaces points"]:
        """σ² at `x` in each space; beyond the interval, its value at the nearer end."""
        return jnp.inner(self.coefficients, self.basis(jnp.asarray(x, dtype=float)))


class Curves(NamedTuple):
    """What either estimator finds.

    Attributes:
        interval: Where the curves are reported.
        extent: Where they are defined, which may be wider.
        size: The number of observations in a block.
        sample: A sorted sample of the block means.
        steps: The number of steps between blocks that were used.
    """

    drift: Curve
    variance: Curve
    noise_variance: Float[Array, ""]
    interval: Float[Array, " 2"]
    extent: Float[Array, " 2"]
    size: Int[Array, ""]
    sample: Float[Array, " sample"]
    steps: Int[Array, ""]
    converged: Bool[Array, ""]
    spaces: Spaces | None = None
