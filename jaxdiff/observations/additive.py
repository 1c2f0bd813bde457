"""The signal plus an independent error."""

from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..numerics.tracing import frozen
from .base import Observation, Values
from .gaussian import Gaussian
from .noise import Noise

_SIDES = np.array([[1.0], [-1.0]])  # of the error, for the low signal and then the high one


class Additive(Observation):
    """A noise law, rescaled in rows whose input `y_sd` gives them a level of their own."""

    noise: Noise
    stretch: Values | float = 1.0

    def given(self, inputs: Mapping[str, Values]) -> Self:
        if "y_sd" not in inputs:
            return self
        return self._replace(stretch=inputs["y_sd"] / self.noise.level)

    @property
    def is_smooth(self) -> bool:
        return self.noise.is_smooth

    def log_density(self, y: Values, signal: Values) -> Values:
        return self.noise.log_density((y - signal) / self.stretch) - jnp.log(self.stretch)

    def log_weight(self, y: Values, signal: Values, spacing: Values) -> Values:
        """With Euler and Maclaurin's two terms for a kink at zero, in the nodes beside it."""
        logs = self.log_density(y, signal)
        if self.is_smooth:
            return logs
        hair = 1e-9 * frozen(self.noise.level) * _SIDES[:, 0]
        peak, slopes = jax.jvp(self.noise.log_density, (hair,), (jnp.ones(2),))
        kink = (slopes[0] - slopes[1]) / self.stretch
        t = jnp.minimum(jnp.abs(y - signal) / spacing, 1.0)
        bernoulli = (t**2 - t + 1 / 6) * (1 - t) / 2 + t * (t - 0.5) * (t - 1) / 3
        rise = jnp.exp(jnp.minimum(peak[0] - jnp.log(self.stretch) - logs, 3.0))
        return logs + jnp.log1p(jnp.maximum(kink * spacing * bernoulli * rise, -0.9))

    def cdf(self, y: Values, signal: Values) -> Values:
        return self.noise.cdf((y - signal) / self.stretch)

    def sample(self, key: PRNGKeyArray, signal: Values) -> Values:
        return signal + self.stretch * self.noise.sample(key, signal.shape)

    def locate(self, y: Values) -> tuple[Values, Values]:
        return y, jnp.broadcast_to(self.stretch * self.noise.level, jnp.shape(y))

    def reach(self, depth: Array | float) -> Float[Array, " 2"]:
        if type(self.noise) is Gaussian:
            return -_SIDES[:, 0] * jnp.sqrt(2 * depth)
        noise = frozen(self.noise)
        floor = noise.log_density(noise.level * np.linspace(-2, 2, 33)).max() - depth

        def narrow(_: int, bracket: Array) -> Array:
            mesh = jnp.linspace(bracket[0], bracket[1], 65, axis=1)
            inside = noise.log_density(noise.level * _SIDES * jnp.sinh(mesh)) > floor
            last = jnp.where(inside[:, :-1], mesh[:, :-1], bracket[0][:, None]).max(axis=1)
            return jnp.stack([last, last + (bracket[1] - bracket[0]) / 64])

        inner, _ = jax.lax.fori_loop(0, 7, narrow, jnp.array([[0.0, 0.0], [12.0, 12.0]]))
        return -_SIDES[:, 0] * jnp.sinh(inner)
