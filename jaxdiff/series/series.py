"""Observations as the compiled core sees them."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Series(eqx.Module):
    """One or more paths that share their parameters, padded to a common length.

    Attributes:
        y: The observations; NaN where missing or padded. Compute with `values` and `mask`.
        lengths: The number of rows of each path before padding.
        dt: The step if it is regular, or else a typical one.
        steps: The time since the row before (`dt` in first and padded rows), or `None` if regular.
        y_sd: A known noise sd for each row (one in padded rows), or `None`.
    """

    y: Float[Array, "paths time"]
    lengths: Int[Array, " paths"]
    dt: Float[Array, ""]
    steps: Float[Array, "paths time"] | None = None
    y_sd: Float[Array, "paths time"] | None = None

    @property
    def mask(self) -> Bool[Array, "paths time"]:
        return ~jnp.isnan(self.y)

    @property
    def values(self) -> Float[Array, "paths time"]:
        """The observations with zero in the gaps, so that gradients stay finite."""
        return jnp.where(self.mask, self.y, 0.0)

    @property
    def count(self) -> Int[Array, ""]:
        return self.mask.sum()

    @property
    def elapsed(self) -> Float[Array, "paths time"]:
        """The time of each row since the first of its path."""
        if self.steps is None:
            return jnp.broadcast_to(self.dt * jnp.arange(self.y.shape[-1]), self.y.shape)
        return jnp.cumsum(self.steps, axis=-1) - self.steps[..., :1]


def padded_length(length: int) -> int:
    """Round up, so that nearby lengths share a compiled program; finely where padding costs."""
    power = 1 << max(length - 1, 63).bit_length()
    unit = power if power <= 2**14 else power // 8
    return -(-length // unit) * unit
