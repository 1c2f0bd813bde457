"""The series and its noise, as the filters read them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..models import Diffusion
from ..noise import Gaussian, LogChiSquare, Noise
from ..numerics.tracing import frozen
from ..series import Series

# Whether the first state has the stationary law. A plain False spares compiling that law.
Start = Bool[Array, ""] | bool


class Track(NamedTuple):
    """Rows of observations. `steps` is the time since the row before, a scalar if regular."""

    y: Float[Array, "*paths time"]
    observed: Bool[Array, "*paths time"]
    steps: Float[Array, "..."]
    y_sd: Float[Array, "*paths time"] | None

    @classmethod
    def of(cls, series: Series) -> Self:
        steps = series.dt if series.steps is None else series.steps
        y_sd = None if series.y_sd is None else jnp.where(series.mask, series.y_sd, 1.0)
        return cls(series.values, series.mask, steps, y_sd)

    @property
    def is_regular(self) -> bool:
        return jnp.ndim(self.steps) == 0

    @property
    def with_steps(self) -> Self:
        """The track with a step in every row."""
        return self._replace(steps=jnp.broadcast_to(self.steps, self.y.shape))

    def map_paths(self, function: Callable[["Track"], Any]) -> Any:
        """Apply a function of one path to each."""
        axes: Any = Track(0, 0, None if self.is_regular else 0, 0)
        return jax.vmap(function, in_axes=(axes,))(self)

    @property
    def previous(self) -> Array:
        """The row of the last observation before each row, or -1."""
        rows = jnp.where(self.observed, jnp.arange(self.y.shape[-1], dtype=jnp.int32), -1)
        latest = jax.lax.cummax(rows, axis=rows.ndim - 1)
        return jnp.roll(latest, 1, axis=-1).at[..., 0].set(-1)

    @property
    def previous_y(self) -> Float[Array, "*paths time"]:
        """The last observation before each row; the first one in rows that have none."""
        first = jnp.argmax(self.observed, axis=-1, keepdims=True)
        return jnp.take_along_axis(self.y, jnp.maximum(self.previous, first), axis=-1)

    @property
    def gaps(self) -> Float[Array, "*paths time"]:
        """The time since the last observation before each row; zero if there is none."""
        previous = self.previous
        if self.is_regular:
            gaps = self.steps * (jnp.arange(self.y.shape[-1]) - previous)
        else:
            clock = jnp.cumsum(self.steps, axis=-1)
            gaps = clock - jnp.take_along_axis(clock, previous, axis=-1)
        return jnp.where(previous >= 0, gaps, 0.0)


class Errors(eqx.Module):
    """A noise law that is rescaled wherever a row has its own standard deviation."""

    noise: Noise

    @property
    def is_smooth(self) -> bool:
        """Whether the density has neither kinks nor a second scale, so plain rules integrate it."""
        return type(self.noise) in (Gaussian, LogChiSquare)

    def sd(self, y_sd: Array | None) -> Float[Array, "..."]:
        return self.noise.level if y_sd is None else y_sd

    def log_density(self, error: Array, y_sd: Array | None) -> Float[Array, "..."]:
        if y_sd is None:
            return self.noise.log_density(error)
        ratio = self.noise.level / y_sd
        return self.noise.log_density(error * ratio) + jnp.log(ratio)

    def cdf(self, error: Array, y_sd: Array | None) -> Float[Array, "..."]:
        return self.noise.cdf(error * self.noise.level / self.sd(y_sd))

    def reach(self, depth: ArrayLike) -> Float[Array, " 2"]:
        """The errors, in standard deviations, beyond which the log-density falls by `depth`.

        Where the support ends sooner, these are its ends to rounding.
        """
        noise = frozen(self.noise)
        sides = np.array([[-1.0], [1.0]])
        floor = noise.log_density(noise.level * np.linspace(-2, 2, 33)).max() - depth

        def narrow(_: int, bracket: Array) -> Array:
            mesh = jnp.linspace(bracket[0], bracket[1], 65, axis=1)
            inside = noise.log_density(noise.level * sides * jnp.sinh(mesh)) > floor
            last = jnp.where(inside[:, :-1], mesh[:, :-1], bracket[0][:, None]).max(axis=1)
            return jnp.stack([last, last + (bracket[1] - bracket[0]) / 64])

        inner, _ = jax.lax.fori_loop(0, 7, narrow, jnp.array([[0.0, 0.0], [12.0, 12.0]]))
        return sides[:, 0] * jnp.sinh(inner)


def column(values: Array | None) -> Array | None:
    """Per-row values, shaped to broadcast against each row's nodes."""
    return None if values is None else values[..., None]


def log_initial(model: Diffusion, x: Array, stationary: Start) -> Float[Array, "..."]:
    """The log-density of the first state: the stationary law's, or else flat."""
    if stationary is False:
        return jnp.zeros_like(x)
    return jnp.where(stationary, model.stationary().log_density(x), 0.0)
