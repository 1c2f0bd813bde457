import jax.numpy as jnp
from jaxtyping import Array, Float

from ..models import Diffusion
from ..models.domain import from_line
from ..models.laws import NormalLaw
from ..models.tabulated import Tabulated
from .base import Characteristic, Frequencies, Transition
from .generator import SpectralGrid
from .kernel import Kernel
from .lamperti import Lamperti, Sites, Walls


class Euler(Transition):
    """A normal step with mean b(x) dt and variance σ(x)² dt. Biased unless `dt` is short."""

    def density_from(self, model: Diffusion, x: Array, x0: Array, dt: Array) -> Float[Array, ""]:
        return jnp.exp(_increment(model, x0, dt).log_density(x - x0))

    def kernel(self, lamperti: Lamperti, bounded: Walls, longest: Array) -> Kernel:
        return _EulerKernel(lamperti, Tabulated(lamperti.table, bounded))

    def characteristic(
        self, model: Diffusion, grid: SpectralGrid, x: Array, times: Array, v: Frequencies
    ) -> Characteristic:
        law = _increment(model, x, times[:, None, None])
        return Characteristic(law.characteristic_function(v.values))


class _EulerKernel(Kernel):
    model: Diffusion

    def step(self, start: Sites, end: Sites, dt: Array) -> tuple[Array, Array]:
        x0, x = (from_line(self.lamperti.table.ends, site.line)[0] for site in (start, end))
        volatility = self.model.volatility_at(x0)
        residual = (x - x0 - self.model.drift_at(x0) * dt) / volatility
        return residual, jnp.log(self.model.volatility_at(x)) - jnp.log(volatility)


def _increment(model: Diffusion, x0: Array, dt: Array) -> NormalLaw:
    return NormalLaw(model.drift_at(x0) * dt, model.volatility_at(x0) ** 2 * dt)
