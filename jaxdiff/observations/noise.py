"""The base class of noise laws, and all that follows from a characteristic function."""

import abc
import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact, PRNGKeyArray

from ..fields import Parametrised

_POINTS = 2**13
_REACH = 32.0  # the table's half-width, in standard deviations


class Noise(Parametrised):
    """The law of an independent, additive measurement error.

    For your own law, subclass it and write `characteristic_function`. Declare its parameters as
    fields; one that is `None` is estimated. Call the standard deviation `sd` if it is one of them.
    `log_density`, `cdf` and `sample` come from Fourier inversion: write them too if you know
    them, which is faster, and exact at jumps and in the far tails.
    """

    is_smooth: ClassVar[bool] = False  # whether the density has no kink and no second scale
    has_jumps: ClassVar[bool] = False
    has_outliers: ClassVar[bool] = False  # whether any one error leaves the estimates alone

    @abc.abstractmethod
    def characteristic_function(self, u: Float[Array, "..."]) -> Inexact[Array, "..."]:
        """E exp(iuε), elementwise."""

    @property
    def unknown(self) -> tuple[str, ...]:
        """The names of the parameters left to be estimated."""
        return tuple(f.name for f in dataclasses.fields(self) if getattr(self, f.name) is None)

    @property
    def level(self) -> Float[Array, ""]:
        """The standard deviation: `sd`, or else the curvature of the characteristic function."""
        if hasattr(self, "sd"):
            return jnp.asarray(self.sd, dtype=float)
        # A difference, because formulas such as sin(u)/u have no derivative at zero.
        u = 2.0 ** np.arange(-100.0, 100.0)
        decay = -2 * jnp.log(jnp.abs(self.characteristic_function(jnp.asarray(u))))
        u_near = jnp.asarray(u)[jnp.argmax(decay > 1e-7)]
        return jnp.sqrt(-2 * jnp.log(jnp.abs(self.characteristic_function(u_near)))) / u_near

    def log_density(self, error: ArrayLike) -> Float[Array, "..."]:
        """The logarithm of the density."""
        grid, density = self._table()
        return jnp.log(jnp.interp(error / self.level, grid, density) / self.level)

    def cdf(self, error: ArrayLike) -> Float[Array, "..."]:
        """The distribution function."""
        grid, density = self._table()
        return jnp.interp(error / self.level, grid, _levels(density))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Independent draws."""
        grid, density = self._table()
        return self.level * jnp.interp(jax.random.uniform(key, shape), _levels(density), grid)

    def formulas(self, x: Float[Array, ""]) -> Any:
        own = filter(self._overrides, ("characteristic_function", "log_density", "cdf"))
        draw = self.sample(jax.random.key(0)) if self._overrides("sample") else None
        return [getattr(self, name)(x[None]) for name in own], draw, getattr(self, "sd", None)

    def _table(self) -> tuple[Float[Array, " points"], Float[Array, " points"]]:
        """The density of the standardised error."""
        spacing = 2 * _REACH / _POINTS
        u = 2 * np.pi * np.fft.rfftfreq(_POINTS, spacing)[1:]
        taper = np.exp(-36 * (u / u[-1]) ** 8)  # stops the ringing that jumps would cause
        spectrum = jnp.conj(self.characteristic_function(jnp.asarray(u) / self.level)) * taper
        density = jnp.fft.fftshift(jnp.fft.irfft(jnp.append(1.0, spectrum))) / spacing
        return jnp.arange(_POINTS) * spacing - _REACH, jnp.maximum(density, 1e-14)


def _levels(density: Float[Array, " points"]) -> Float[Array, " points"]:
    return (jnp.cumsum(density) - density / 2) / density.sum()
