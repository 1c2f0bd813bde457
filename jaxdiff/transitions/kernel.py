"""Transition densities between sites, for each unit of the Lamperti transform.

Girsanov's theorem gives the true density as that of Brownian motion, times exp(∫μ dU), times the
mean of exp(-∫V dt) over Brownian bridges. Over a short step the logarithm of that mean has an
expansion whose error, of order dt⁴, is relative, so it holds far into the tails. Beside a wall the
bridges are a Bessel process's.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..numerics.record import Record
from .bessel import log_wall_factor
from .lamperti import Lamperti, Sites, Values

_HIGHEST = 3.0  # a density's logarithm over a normal one's peak: only a broken expansion gets there


class Kernel(Record):
    """The expansion. Other transitions override `step`."""

    lamperti: Lamperti

    def step(self, start: Sites, end: Sites, dt: Array) -> tuple[Values, Values]:
        """The density at `end` is N(residual; 0, dt) exp(correction). Returns those two."""
        return self.short_step(start, end, dt)

    def log_density(self, start: Sites, end: Sites, dt: Array) -> Values:
        residual, correction = self.step(start, end, dt)
        return correction - residual**2 * (0.5 / dt) - jnp.log(2 * np.pi * dt) / 2

    def short_step(self, start: Sites, end: Sites, dt: Array) -> tuple[Values, Values]:
        last = self.lamperti.last_order
        level, bend, pull = _terms(start, dt, last)
        end_level, end_bend, end_pull = _terms(end, dt, last)
        move, shift = end.u - start.u, start.drift * dt
        rise = end.potential[1] - start.potential[1]
        tilt = dt / 10 * rise - move * (bend + end_bend) - start.drift
        smooth = start.drift * shift / 2 - level - end_level + move * tilt + (pull + end_pull) ** 2
        actions = [start.action, end.action]
        factors: Any = 0.0
        for wall, *sides in zip(self.lamperti.walls, start.walls, end.walls, strict=True):
            # As for a radial oscillator, whose argument has the factor ωt / sinh(ωt).
            near, far = (
                d * jnp.exp(-last * jnp.clip(square * dt**2, -3.0, 3.0) / 12) for d, square in sides
            )
            own = [wall.push * jnp.log(distance) for distance, _ in sides]
            actions = [action - part for action, part in zip(actions, own, strict=True)]
            factors += own[1] - own[0] + wall.exists * log_wall_factor(wall.push, near / dt * far)
        # In a steep drift the series diverges. It must not blow up there, nor pass for converged.
        residual = move - shift
        ceiling = _HIGHEST - (1 - last) + residual**2 * (1 / (3 * dt))
        return residual, jnp.minimum(smooth + actions[1] - actions[0], ceiling) + factors


def _terms(site: Sites, dt: Array, last: Array | float) -> tuple[Values, Values, Values]:
    """One end's share of the bridge's mean of ∫V, of that for each squared move, and of its sd.

    The denominators sum the series where V is a parabola, as Mehler's formula has it.
    """
    value, slope, bend, fourth = site.potential
    q, quartic = jnp.maximum(bend * dt**2, -3.0), last * jnp.clip(fourth * dt**3, -30.0, 30.0)
    level = dt * value / 2 + q / (24 + 0.8 * q) + quartic / 480
    return level, (q - quartic / 2) / (120 * dt), last * slope * jnp.sqrt(dt**3 / (96 + 9.6 * q))
