"""The default estimator's models: splines for the drift and log σ², in the data's own units."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from ..numerics.record import Record, static
from ..numerics.splines import bspline_basis
from .axis import Axis
from .blocks import Blocks
from .chunks import over_chunks
from .cumulants import HORIZONS

_DEGREE = 3
# After the two splines' coefficients come the drift's intercept and slope, the level of log σ²
# and the noise variance. All are in the pilot's units, where these priors are vague.
FIXED_PRECISION = (1 / 3**2, 1 / 3**2, 1 / 10**2, 1 / 10**2)


class Pilot(NamedTuple):
    """Rough sizes of things, which serve as units and as the starting point."""

    mean: Array
    sd: Array
    drift: Array
    variance: Array
    noise_variance: Array
    noise_unit: Array


class Family(Record):
    """How the coefficients θ make a model."""

    axis: Axis
    pilot: Pilot
    known_noise: Array | None
    intervals: int = static()

    @property
    def size(self) -> int:
        return self.intervals + _DEGREE

    @property
    def is_drift(self) -> Bool[np.ndarray, " k"]:
        return np.repeat([True, False, True, False], [self.size, self.size, 2, 2])

    def drift_basis(self, x: Array) -> Array:
        # Along a stretched part of the axis the same drift moves the state past fewer knots.
        stretch = self.axis.stretch(x) / self.axis.stretch(self.pilot.mean)
        spline, zero = self._spline(x) * stretch[..., None], jnp.zeros_like(x)
        line = jnp.stack([zero + 1, (x - self.pilot.mean) / self.pilot.sd, zero, zero], axis=-1)
        return self.pilot.drift * jnp.concatenate([spline, jnp.zeros_like(spline), line], axis=-1)

    def log_variance_basis(self, x: Array) -> Array:
        spline = self._spline(x)
        level = jnp.broadcast_to(jnp.array([0.0, 0.0, 1.0, 0.0]), (*x.shape, 4))
        return jnp.concatenate([jnp.zeros_like(spline), spline, level], axis=-1)

    def noise_variance(self, theta: Array) -> Array:
        return self.pilot.noise_unit * theta[-1] if self.known_noise is None else self.known_noise

    def prior_mean(self) -> Array:
        return jnp.zeros(2 * self.size + 4).at[-2].set(jnp.log(self.pilot.variance))

    def start(self) -> Array:
        """The Ornstein–Uhlenbeck model with the data's mean and variance."""
        slope = -self.pilot.variance / (2 * self.pilot.sd * self.pilot.drift)
        # The search multiplies the noise variance, so it could not leave zero.
        noise = jnp.maximum(self.pilot.noise_variance / self.pilot.noise_unit, 0.02)
        return self.prior_mean().at[-3].set(slope).at[-1].set(noise)

    def _spline(self, x: Array) -> Array:
        return bspline_basis(self.axis.to_unit(x), self.intervals, _DEGREE)


def pilot_fit(blocks: Blocks, step: Array) -> Pilot:
    origin = blocks.take(jnp.array(0)).value

    def terms(index: Array) -> dict[str, Array]:
        block = blocks.take(index - jnp.arange(3)[:, None])
        real, (linked, was_linked, _) = index < blocks.total, block.gap <= HORIZONS[-1] * step
        change, last_change = block.value[:2] - block.value[1:]
        value = block.value[0] - origin
        masked = {
            "value": (value, real),
            "value squared": (value**2, real),
            "count": (block.members[0], real),
            "blur": (block.blur[0], real),
            "starts": (jnp.isinf(block.gap[0]), real),
            "gap": (block.gap[0], linked),
            "change squared": (change**2, linked),
            "neighbours": (change * last_change, linked & was_linked),
        }
        return {name: jnp.stack([x, used]).sum(1, where=used) for name, (x, used) in masked.items()}

    totals = over_chunks(terms, blocks.total, 1024)
    mean = {name: total / jnp.maximum(count, 1) for name, (total, count) in totals.items()}
    sd, square = jnp.sqrt(mean["value squared"] - mean["value"] ** 2), mean["change squared"]
    # Only the noise makes neighbouring changes correlated.
    noise = jnp.clip(-mean["neighbours"], 0.0, 0.48 * square)
    variance = (square - 2 * noise) / mean["gap"]
    return Pilot(
        mean=origin + mean["value"],
        sd=sd,
        # The drift that would hold the state within its range, plus one that would cross it.
        drift=variance / sd + sd * mean["starts"] / mean["gap"],
        variance=variance,
        noise_variance=(noise + variance * mean["blur"]) * mean["count"],
        noise_unit=square * mean["count"],
    )
