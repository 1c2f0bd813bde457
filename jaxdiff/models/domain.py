"""Where a diffusion lives: the line, a half-line or an interval."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..numerics.tracing import is_traced


class Domain(eqx.Module):
    """An open interval. An infinite end is `None`; a finite one may depend on parameters."""

    low: Any
    high: Any

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self.low, self.high = (e if is_traced(e) or np.isfinite(e) else None for e in (low, high))

    @property
    def is_line(self) -> bool:
        return self.low is None and self.high is None

    @property
    def ends(self) -> Float[Array, " 2"]:
        low, high = self.low, self.high
        return jnp.array([-np.inf if low is None else low, np.inf if high is None else high], float)

    def contains(self, x: ArrayLike) -> Bool[Array, "..."]:
        return (self.ends[0] < x) & (self.ends[1] > x)

    def clip(self, x: Float[Array, "..."], margin: ArrayLike) -> Float[Array, "..."]:
        """Move `x` to at least `margin` inside each finite end."""
        if self.low is not None:
            x = jnp.maximum(x, self.low + margin)
        if self.high is not None:
            x = jnp.minimum(x, self.high - margin)
        return x

    def clearance(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        """The distance from `x` to the nearer end: negative outside, infinite on the line."""
        return jnp.minimum(x - self.ends[0], self.ends[1] - x)

    def to_line(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        """An increasing map onto the whole line: identity, logarithm or logit."""
        if self.is_line:
            return x
        above = 0.0 if self.low is None else jnp.log(x - self.low)
        below = 0.0 if self.high is None else jnp.log(self.high - x)
        return jnp.asarray(above - below)

    def from_line(self, t: Float[Array, "..."]) -> Float[Array, "..."]:
        if self.low is None:
            return t if self.high is None else self.high - jnp.exp(-t)
        if self.high is None:
            return self.low + jnp.exp(t)
        return self.low + (self.high - self.low) * jax.nn.sigmoid(t)

    def line_slope(self, t: Float[Array, "..."]) -> Float[Array, "..."]:
        """dx/dt."""
        return jax.jvp(self.from_line, (t,), (jnp.ones_like(t),))[1]

    def to_chart(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        """An increasing map, like a square root at each finite end.

        A diffusion that can touch an end is smooth in this coordinate.
        """
        if self.low is None:
            return x if self.high is None else -jnp.sqrt(self.high - x)
        if self.high is None:
            return jnp.sqrt(x - self.low)
        return jnp.arctan2(jnp.sqrt(x - self.low), jnp.sqrt(self.high - x))

    def from_chart(self, s: Float[Array, "..."]) -> Float[Array, "..."]:
        if self.low is None:
            return s if self.high is None else self.high - s**2
        if self.high is None:
            return self.low + s**2
        return self.low + (self.high - self.low) * jnp.sin(s) ** 2

    def chart_slope(self, s: Float[Array, "..."]) -> Float[Array, "..."]:
        """dx/ds."""
        return jax.jvp(self.from_chart, (s,), (jnp.ones_like(s),))[1]

    @property
    def chart_ends(self) -> Float[Array, " 2"]:
        if self.low is None:
            return jnp.array([-np.inf, np.inf if self.high is None else 0.0])
        return jnp.array([0.0, np.inf if self.high is None else np.pi / 2])
