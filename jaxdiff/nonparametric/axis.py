"""The coordinate in which the knots are equally spaced."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ..numerics.record import Record


class Axis(Record):
    """Maps [low, high] onto [0, 1] through asinh((x - centre) / width).

    A large width makes the map linear, a small one gives heavy tails fewer knots, and a centre
    at one end makes it logarithmic.
    """

    low: Float[Array, ""]
    high: Float[Array, ""]
    centre: Float[Array, ""]
    width: Float[Array, ""]

    def to_unit(self, x: ArrayLike) -> Array:
        return (self._warp(x) - self._warp(self.low)) / self._length

    def from_unit(self, u: ArrayLike) -> Array:
        return self.centre + self.width * jnp.sinh(self._warp(self.low) + u * self._length)

    def stretch(self, x: ArrayLike) -> Array:
        """dx/du."""
        return self.width * jnp.sqrt(1 + ((x - self.centre) / self.width) ** 2) * self._length

    @property
    def _length(self) -> Array:
        return self._warp(self.high) - self._warp(self.low)

    def _warp(self, x: ArrayLike) -> Array:
        return jnp.arcsinh((x - self.centre) / self.width)


def choose_axis(sample: Float[Array, " n"], low: Array, high: Array) -> Axis:
    """The axis on which a sorted sample looks most Gaussian: a Johnson SU fit, on a grid."""
    sample = sample[4::8]
    centres = jnp.append(sample[:: len(sample) // 8], sample[-1])
    widths = (high - low) * 0.5 ** jnp.arange(28)
    centres, widths = (grid.ravel() for grid in jnp.meshgrid(centres, widths))

    def misfit(centre: Array, width: Array) -> Array:
        axis = Axis(low, high, centre, width)
        # A mild price on bending keeps the axis straight for data that are only a little skewed.
        bending = 0.02 * jnp.log((high - low) / width)
        return jnp.log(axis.to_unit(sample).std()) + jnp.log(axis.stretch(sample)).mean() + bending

    # Tied values would otherwise attract an ever narrower axis.
    resolved = jnp.sum(jnp.abs(sample - centres[:, None]) < widths[:, None], axis=1)
    tied = jnp.sum(sample == centres[:, None], axis=1)
    admissible = (resolved > 2 * tied) | (widths == widths[0])
    best = jnp.argmin(jnp.where(admissible, jax.vmap(misfit)(centres, widths), jnp.inf))
    return Axis(low, high, centres[best], widths[best])
