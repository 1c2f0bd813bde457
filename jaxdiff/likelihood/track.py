"""The series and its noise, as the filters read them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..noise import Gaussian, LogChiSquare, Noise
from ..numerics.tracing import frozen
from ..series import Series


class Track(NamedTuple):
    """Rows of observations.

    Attributes:
        steps: The time since the row before; a scalar if that is regular.
        later: Whether an observation precedes the row.
        previous_y: The last such observation; the first of the path in rows that have none.
        gaps: The time since it; zero if there is none.
    """

    y: Float[Array, "*paths time"]
    observed: Bool[Array, "*paths time"]
    steps: Float[Array, "..."]
    y_sd: Float[Array, "*paths time"] | None
    later: Bool[Array, "*paths time"]
    previous_y: Float[Array, "*paths time"]
    gaps: Float[Array, "*paths time"]

    @classmethod
    def of(cls, series: Series) -> Self:
        steps = series.dt if series.steps is None else series.steps
        y_sd = None if series.y_sd is None else jnp.where(series.mask, series.y_sd, 1.0)
        return cls._linked(series.values, series.mask, steps, y_sd)

    @classmethod
    def _linked(cls, y: Array, observed: Array, steps: Array, y_sd: Array | None) -> Self:
        rows = np.arange(y.shape[1], dtype=np.int32)
        latest = jax.lax.cummax(jnp.where(observed, rows, -1), axis=1)
        previous = jnp.pad(latest[:, :-1], ((0, 0), (1, 0)), constant_values=-1)
        source = jnp.maximum(previous, jnp.argmax(observed, axis=1, keepdims=True))
        if jnp.ndim(steps) == 0:
            gaps = steps * (rows - previous)
        else:
            clock = jnp.cumsum(steps, axis=1)
            gaps = jnp.where(
                previous == rows - 1, steps, clock - jnp.take_along_axis(clock, source, 1)
            )
        later, previous_y = previous >= 0, jnp.take_along_axis(y, source, axis=1)
        return cls(y, observed, steps, y_sd, later, previous_y, jnp.where(later, gaps, 0.0))

    def subdivided(self, parts: int) -> Self:
        """The track with each step cut into parts, by rows that were not observed."""
        if parts == 1:
            return self.with_steps
        y, observed, steps, y_sd = jax.tree.map(
            lambda rows: jnp.repeat(rows, parts, axis=1), self.with_steps[:4]
        )
        last = np.arange(y.shape[1]) % parts == parts - 1
        return self._linked(y, observed & last, steps / parts, y_sd)

    @property
    def moved(self) -> Bool[Array, "*paths time"]:
        """Whether a row holds an observation other than the first of its path."""
        return self.observed & self.later

    @property
    def is_regular(self) -> bool:
        return jnp.ndim(self.steps) == 0

    @property
    def with_steps(self) -> Self:
        """The track with a step in every row."""
        return self._replace(steps=jnp.broadcast_to(self.steps, self.y.shape))

    def map_paths(self, function: Callable[["Track"], Any]) -> Any:
        """Apply a function of one path to each."""
        axes = jax.tree.map(lambda rows: 0 if jnp.ndim(rows) else None, self)
        return jax.vmap(function, in_axes=(axes,))(self)

    def map_windows(self, function: Callable[["Track"], Any], size: int, margin: int) -> Any:
        """Apply a function of rows to `size` at a time, each with `margin` rows of context."""
        width, stride = self.y.shape[1], size - 2 * margin
        if width <= size:
            return function(self)

        def window(start: Array) -> Any:
            def cut(rows: Array) -> Array:
                return jax.lax.dynamic_slice_in_dim(rows, start, size, 1) if rows.ndim else rows

            return function(jax.tree.map(cut, self))

        starts = jnp.clip(jnp.arange(0, width, stride) - margin, 0, width - size)
        owner = jnp.arange(width) // stride
        place = jnp.arange(width) - starts[owner]
        windows = jax.lax.map(window, starts)
        return jax.tree.map(lambda values: values.swapaxes(0, 1)[:, owner, place], windows)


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

    def reach(self, depth: float) -> Float[Array, " 2"]:
        """The errors, in standard deviations, beyond which the log-density falls by `depth`.

        Where the support ends sooner, these are its ends to rounding.
        """
        if type(self.noise) is Gaussian:
            return jnp.asarray(np.sqrt(2 * depth) * np.array([-1.0, 1.0]))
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
