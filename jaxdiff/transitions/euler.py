import jax.numpy as jnp
from jaxtyping import Array, Float

from ..models import Diffusion
from ..models.laws import NormalLaw
from .backward import Grid
from .base import Characteristic, Frequencies, Transition


class Euler(Transition):
    """A normal step with mean b(x) dt and variance σ(x)² dt. Biased unless `dt` is short."""

    def density_from(self, model: Diffusion, x: Array, x0: Array, dt: Array) -> Float[Array, ""]:
        return jnp.exp(_increment(model, x0, dt).log_density(x - x0))

    def characteristic(
        self, model: Diffusion, grid: Grid, x: Array, times: Array, v: Frequencies
    ) -> Characteristic:
        law = _increment(model, x, times[:, None, None])
        return Characteristic(law.characteristic_function(v.values))


def _increment(model: Diffusion, x0: Array, dt: Array) -> NormalLaw:
    return NormalLaw(model.drift_at(x0) * dt, model.volatility_at(x0) ** 2 * dt)
