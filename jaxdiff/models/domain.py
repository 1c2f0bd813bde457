"""Where a diffusion lives: the line, a half-line or an interval."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..numerics.record import Record
from ..numerics.tracing import array_module, is_traced

Ends = Float[Array, "2 ..."]  # of an interval, low and high; either may be infinite
SIDES = np.array([-1.0, 1.0])  # the way out at each


def to_line(ends: Ends, x: Float[Array, "..."]) -> Float[Array, "..."]:
    """An increasing map of the interval onto the whole line: identity, logarithm or logit."""
    xp, ends, x = _alike(ends, x)
    (has_low, has_high), (low, high) = _finite(ends, xp)
    above = xp.where(has_low, xp.maximum(x - low, 1e-150), 1.0)
    below = xp.where(has_high, xp.maximum(high - x, 1e-150), 1.0)
    return xp.where(has_low | has_high, xp.log(above / below), x)


def from_line(
    ends: Ends, t: Float[ArrayLike, "..."]
) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """The inverse of `to_line`, and its slope."""
    xp, ends, t = _alike(ends, t)
    (has_low, has_high), (low, high) = _finite(ends, xp)
    odds = xp.exp(xp.minimum(xp.where(has_low, t, xp.where(has_high, -t, 0.0)), 700.0))
    share = xp.where(has_low & has_high, 1 / (1 + odds), 1.0)
    distance = odds * share * xp.where(has_low & has_high, high - low, 1.0)
    x = xp.where(has_low, low + distance, xp.where(has_high, high - distance, t))
    return x, distance * share


def clip(ends: Ends, x: Float[Array, "..."], margin: ArrayLike) -> Float[Array, "..."]:
    """Move `x` to at least `margin` inside each finite end, or else to the middle."""
    xp, ends, x, margin = _alike(ends, x, margin)
    margin = xp.minimum(margin, (ends[1] - ends[0]) / 2)
    return xp.minimum(xp.maximum(x, ends[0] + margin), ends[1] - margin)


def clearance(ends: Ends, x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The distance from `x` to the nearer end: negative outside, infinite on the line."""
    xp, ends, x = _alike(ends, x)
    return xp.minimum(x - ends[0], ends[1] - x)


def _alike(*arrays: Any) -> tuple[Any, ...]:
    """A module and the arrays as its own: in a trace, even concrete JAX arrays give tracers."""
    xp = array_module(arrays)
    return xp, *map(xp.asarray, arrays)


def _finite(ends: Ends, xp: Any) -> tuple[Any, Any]:
    finite = xp.isfinite(ends)
    return finite, xp.where(finite, ends, 0.0)


class Domain(Record):
    """An open interval. An infinite end is `None`; a finite one may depend on parameters."""

    low: Any
    high: Any

    @classmethod
    def between(cls, *ends: ArrayLike) -> Self:
        return cls(*(end if is_traced(end) or np.isfinite(end).all() else None for end in ends))

    @property
    def is_line(self) -> bool:
        return self.low is None and self.high is None

    @property
    def bounded(self) -> tuple[bool, bool]:
        return self.low is not None, self.high is not None

    @property
    def ends(self) -> Float[Array, " 2"]:
        low, high = self.low, self.high
        ends = [-np.inf if low is None else low, np.inf if high is None else high]
        return array_module(ends).array(ends, float)

    def contains(self, x: ArrayLike) -> Bool[Array, "..."]:
        return (self.ends[0] < x) & (self.ends[1] > x)

    def clip(self, x: Any, margin: ArrayLike) -> Float[Array, "..."]:
        return x if self.is_line else clip(self.ends, x, margin)

    def clearance(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        return clearance(self.ends, x)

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
