"""Quadrature over a window of states, against a noise density with a kink or a sharp peak."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..models import Diffusion
from ..numerics.quadrature import legendre_rule

Pair = Float[Array, " 2"]

_PEAK = 2.0  # noise sds from the observation, beyond which the nodes spread out geometrically


class Walls(NamedTuple):
    """The ends of the range of states, and how densities behave there.

    At an end of the domain that the state can touch, every density is the distance to that end
    raised to `exponents`, times a smooth function. Elsewhere the exponent is zero.
    """

    ends: Pair
    touched: Bool[Array, " 2"] | None = None
    exponents: Pair | None = None

    def singular(self, model: Diffusion) -> Self:
        """These walls, with the exponents of `model`."""
        if self.touched is None:
            return self
        power = boundary_powers(model, self.ends)
        power = jnp.where(self.touched, jnp.clip(power, -0.95, 50.0), 0.0)
        return self._replace(exponents=power - jnp.floor(jnp.maximum(power, 0.0)))

    def weight(self, x: Array) -> Float[Array, "..."]:
        """The singular factor of a density."""
        if self.exponents is None:
            return jnp.ones_like(x)
        share = self._share(x)
        return share ** self.exponents[0] * (1 - share) ** self.exponents[1]

    def straighten(self, x: Array) -> Float[Array, "..."]:
        """A coordinate in which the singular factor, times dx, is smooth."""
        if self.exponents is None:
            return x
        low, high = self._powers()
        return -jnp.expm1(jnp.log1p(-jnp.minimum(self._share(x) ** (1 / low), 1 - 1e-16)) / high)

    def bend(self, s: Array) -> Float[Array, "..."]:
        """The inverse of `straighten`."""
        if self.exponents is None:
            return s
        low, high = self._powers()
        inner = -jnp.expm1(high * jnp.log1p(-jnp.clip(s, 1e-100, 1 - 1e-16)))
        return self.ends[0] + (self.ends[1] - self.ends[0]) * inner**low

    def _share(self, x: Array) -> Array:
        return jnp.clip((x - self.ends[0]) / (self.ends[1] - self.ends[0]), 1e-200, 1 - 1e-16)

    def _powers(self) -> Pair:
        assert self.touched is not None and self.exponents is not None
        order = self.exponents + 1
        return jnp.where(self.touched, jnp.ceil(2 * order) / order, 1.0)


def boundary_powers(model: Diffusion, ends: Pair) -> Pair:
    """The power of the distance to each end that the speed measure goes as, just inside it."""
    offsets = 1e-9 * (ends[1] - ends[0]) * np.array([1.0, -1.0])
    volatility, change = jax.jvp(model.volatility_at, (ends + offsets,), (offsets,))
    return 2 * (offsets * model.drift_at(ends + offsets) / volatility - change) / volatility


def window_rule(
    low: Array, high: Array, y: Array, sd: Array, plain: ArrayLike, walls: Walls, size: int
) -> tuple[Float[Array, "... size"], Float[Array, "... size"]]:
    """Increasing nodes and their weights, for integrals from `low` to `high`.

    Two Gauss–Legendre panels meet at the observation `y`, where the noise density may have a
    kink, and crowd towards it on the scale `sd` of the noise. Where the integrand is `plain`
    (smooth, and negligible at both ends), evenly spaced nodes do better.
    """
    low, high, y, sd, plain = jnp.broadcast_arrays(low, high, y, sd, plain)
    low, high, centre, left, right = walls.straighten(
        jnp.stack([low, high, y, y - _PEAK * sd, y + _PEAK * sd])
    )
    width = high - low
    scale = jnp.where(plain | (right <= left), 1e3 * width, (right - left) / 2)
    start, stop = jnp.arcsinh((jnp.stack([low, high]) - centre) / scale)
    split = jnp.where((start < -1e-6) & (stop > 1e-6) & ~plain, 0.0, (start + stop) / 2)

    rule = legendre_rule(size // 2)
    even = (np.arange(size // 2) + 0.5) / (size // 2)
    unit = jnp.where(plain[..., None, None], even, (rule.nodes + 1) / 2)
    unit_weights = jnp.where(plain[..., None, None], 1 / len(even), rule.weights / 2)
    origins = jnp.stack([start, split], axis=-1)[..., None]
    lengths = jnp.stack([split - start, stop - split], axis=-1)[..., None]
    t, dt = (a.reshape(*y.shape, -1) for a in (origins + lengths * unit, lengths * unit_weights))

    def place(t: Array) -> Array:
        return walls.bend(centre[..., None] + scale[..., None] * jnp.sinh(t))

    return jax.jvp(place, (t,), (dt,))
