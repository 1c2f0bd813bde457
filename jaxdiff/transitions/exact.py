import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..models import Diffusion
from .base import Characteristic, Frequencies, Transition
from .generator import (
    SpectralGrid,
    generator,
    increment_characteristic,
    reach,
    resolvent_exponential,
)
from .kernel import Kernel
from .lamperti import Lamperti, Walls

_DENSITY_NODES = 96


class Exact(Transition):
    """The true transition: a closed form where the model has one, else solved numerically."""

    def density_from(self, model: Diffusion, x: Array, x0: Array, dt: Array) -> Float[Array, ""]:
        law = model.transition_law(x0, dt)
        if law is not None:
            return jnp.exp(law.log_density(x))
        low, high = reach(model, x0, dt)
        grid = SpectralGrid.over(model.support, low, high, _DENSITY_NODES, margin=0.01)
        forward = generator(model, grid).matrix.T
        masses = resolvent_exponential(dt * forward, grid.interpolation(x0), substeps=16)
        density = grid.interpolation(x) @ (masses / grid.rule.weights) / grid.stretch_at(x)
        return jnp.where(grid.covers(x), jnp.maximum(density, 0.0), 0.0)

    def kernel(self, lamperti: Lamperti, bounded: Walls, longest: Array) -> Kernel:
        return Kernel(lamperti)

    def characteristic(
        self, model: Diffusion, grid: SpectralGrid, x: Array, times: Array, v: Frequencies
    ) -> Characteristic:
        law = model.transition_law(x, times[:, None, None])
        closed = None if law is None else law.characteristic_function(v.values)
        if closed is not None:
            return Characteristic(closed * jnp.exp(-1j * v.values * x))

        def at_nodes(frequency: Array, time: Array) -> Array:
            return increment_characteristic(model, grid, frequency, time)

        values = jax.vmap(jax.vmap(at_nodes, (0, None)))(v.values[..., 0], times)
        return Characteristic(values @ grid.interpolation(x).T, (values @ grid.finest_part(x).T,))
