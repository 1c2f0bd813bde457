"""What every transition offers."""

import abc
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float

from ..formulas import Formulas
from ..models import Diffusion
from ..numerics.compiling import compiled
from ..numerics.tracing import is_traced
from ..precision import require_x64
from ..status import Status
from .generator import SpectralGrid
from .kernel import Kernel
from .lamperti import Lamperti, Walls


class Frequencies(NamedTuple):
    """The frequencies (k + 1/2) * spacing for k below `size`, with a spacing for each time."""

    spacing: Float[Array, " times"]
    size: int

    @property
    def values(self) -> Float[Array, "times frequencies 1"]:
        return self.spacing[:, None, None] * (np.arange(self.size)[:, None] + 0.5)


class Characteristic(NamedTuple):
    """E[exp(iv(X_t - x)) | X_0 = x], and generous estimates of each of its numerical errors."""

    value: Complex[Array, "times frequencies states"]
    errors: tuple[Complex[Array, "times frequencies states"], ...] = ()


class Transition(eqx.Module):
    """How a model moves in one step. Subclassing it is private."""

    def density(
        self, model: Diffusion, x: ArrayLike, *, x0: ArrayLike, dt: ArrayLike
    ) -> Float[Array, "..."]:
        """The density at `x` of the state `dt` after `x0`. The three broadcast together."""
        require_x64()
        x, x0, dt = (jnp.asarray(value, dtype=float) for value in (x, x0, dt))
        if not is_traced(dt) and not jnp.all((dt > 0) & (dt < np.inf)):
            raise ValueError(f"dt = {dt}. {Status.BAD_TIMES.advice}")
        inside = model.support.contains(x0)
        if not is_traced(inside) and not inside.all():
            raise ValueError(f"x0 = {x0} is not inside the domain. Start within {model.domain}.")
        return _broadcast_density(self, Formulas.of(model), x, x0, dt)

    @abc.abstractmethod
    def density_from(
        self, model: Diffusion, x: Float[Array, ""], x0: Float[Array, ""], dt: Float[Array, ""]
    ) -> Float[Array, ""]:
        """`density`, for one state inside the domain."""

    @abc.abstractmethod
    def kernel(self, lamperti: Lamperti, bounded: Walls, longest: Array) -> Kernel:
        """The density as filters ask for it, for steps up to `longest`."""

    @abc.abstractmethod
    def characteristic(
        self,
        model: Diffusion,
        grid: SpectralGrid,
        x: Float[Array, " states"],
        times: Float[Array, " times"],
        v: Frequencies,
    ) -> Characteristic:
        """The increment's characteristic function. Any backward equation is solved on `grid`."""

    def settled(self, nodes: int) -> Self:
        """The transition as a fit reports it, with the choices it makes on a grid of `nodes`."""
        return self


@compiled
def _broadcast_density(
    transition: Transition, formulas: Formulas, x: Array, x0: Array, dt: Array
) -> Array:
    model = formulas.built

    def scalar(x: Array, x0: Array, dt: Array) -> Array:
        inside = model.support.contains(x)
        return jnp.where(
            inside, transition.density_from(model, jnp.where(inside, x, x0), x0, dt), 0.0
        )

    # `vectorize` leaves a shared start unbatched, so its equation is solved once.
    return jnp.vectorize(scalar)(x, x0, dt)
