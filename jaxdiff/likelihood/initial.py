"""The law of the first state of each path: stationary, or flat."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtr
from jaxtyping import Array, Bool, Float

from ..models import Diffusion
from ..numerics.quadrature import integrate
from ..numerics.tracing import frozen
from ..sketch import Sketch
from .track import Errors, Track

_MESH = np.linspace(-1, 1, 257)
_MOST_ROWS = 16
_STEEPEST = 1e100  # slope of a log-density
_RAREST = 1e-4  # a tail probability
_IMPLAUSIBLE = 3.7  # its normal score


class Initial(NamedTuple):
    """Which law it is, and where the data lie on the domain's line coordinate.

    A stationary law that suits the data has its mass about them. So, unlike `model.stationary()`,
    this need not search for it at every step of the optimiser.
    """

    stationary: Bool[Array, ""] | bool
    centre: Float[Array, ""]
    width: Float[Array, ""]

    @classmethod
    def about(cls, model: Diffusion, sketch: Sketch, stationary: Array | bool) -> Self:
        """A plain `False` spares compiling the stationary law."""
        support, spread = model.support, sketch.spread * signal_share(sketch)
        centre = support.to_line(support.clip(sketch.centre, 0.1 * spread))
        width = spread / support.line_slope(centre)
        return cls(stationary, centre, width if support.is_line else jnp.minimum(width, 1.0))

    def log_density(self, model: Diffusion, x: Array) -> Float[Array, "..."]:
        if self.stationary is False:
            return jnp.zeros_like(x)
        return jnp.where(self.stationary, self._law(model, x.ravel())[0].reshape(x.shape), 0.0)

    def _law(self, model: Diffusion, x: Array) -> tuple[Array, Array, Array]:
        """The stationary log-density at `x`, and the law as nodes with probabilities; or NaN."""
        support = model.support

        def place(s: Array) -> tuple[Array, Array]:
            rising = self.width * jnp.exp(s) / 2  # sinh and cosh are several times slower
            falling = self.width**2 / (4 * rising)
            t = self.centre + rising - falling
            return support.from_line(t), support.line_slope(t) * (rising + falling)

        def raw_slope(s: Array) -> Array:
            state, stretch = place(s)
            return 2 * model.drift_at(state) / model.volatility_at(state) ** 2 * stretch

        def slope(s: Array) -> Array:
            # Far out, an exponential drift overflows, and would make every derivative NaN.
            value = frozen(raw_slope(s))
            tame = jnp.abs(value) < _STEEPEST
            wild = jnp.clip(value, -_STEEPEST, _STEEPEST)
            return jnp.where(tame, raw_slope(jnp.where(tame, s, 0.0)), wild)

        # As far as a model's formulas can be trusted not to overflow, or round onto an end.
        far = 25.0 if support.high is not None else 45.0
        reach = 8.0 if support.is_line else jnp.arcsinh(far / self.width)
        mesh = reach * jnp.asarray(_MESH)
        nodes, stretch = place(mesh)
        s = jnp.append(mesh, jnp.arcsinh((support.to_line(x) - self.centre) / self.width))
        speed = integrate(slope, 0.0, s, 20) - 2 * jnp.log(
            model.volatility_at(jnp.append(nodes, x))
        )
        mass = speed[: len(nodes)] + jnp.log(stretch * (mesh[1] - mesh[0]))
        mass = jnp.where(jnp.isfinite(mass), mass, -jnp.inf)
        total = logsumexp(mass)
        total += jnp.where(jnp.maximum(mass[0], mass[-1]) < total - 9, 0.0, jnp.nan)
        return speed[len(nodes) :] - total, nodes, jnp.exp(mass - total)

    def decided(self, model: Diffusion, errors: Errors, track: Track, rate: Array) -> Self:
        """Stationary if the model has such a law, and the first values are plausible under it."""
        # The state barely moves over its first few rows, so averaging them sees through the noise.
        seen, gaps = track.observed[:, :_MOST_ROWS], track.gaps[:, :_MOST_ROWS]
        early = seen & (jnp.where(seen, gaps, 0.0) @ np.tri(gaps.shape[1]).T * rate < 0.1)
        sds = jnp.broadcast_to(errors.sd(track.y_sd), track.y.shape)[:, :_MOST_ROWS]
        precisions = jnp.where(early, sds**-2, 0.0)
        total = jnp.where(early.any(axis=1), precisions.sum(1), sds[:, 0] ** -2)
        first = track.previous_y[:, :1]
        first += (precisions * (track.y[:, :_MOST_ROWS] - first)).sum(1)[:, None] / total[:, None]

        _, nodes, probabilities = self._law(model, jnp.zeros(0))
        ranks = ndtr((first - nodes) * jnp.sqrt(total)[:, None]) @ probabilities
        ranks, paths = jnp.where(track.observed.any(1), ranks, 0.5), track.observed.any(1).sum()
        typical = (jnp.minimum(ranks, 1 - ranks) * paths > _RAREST).all()
        # Several paths must be plausible together: not all on one side, nor all at one point.
        shift = (ranks - 0.5).sum() * np.sqrt(12)
        scatter = (((ranks - 0.5) ** 2).sum() - paths / 12) * np.sqrt(180)
        together = jnp.maximum(jnp.abs(shift), jnp.abs(scatter)) < _IMPLAUSIBLE * jnp.sqrt(paths)
        return self._replace(stationary=typical & together)


def signal_share(sketch: Sketch) -> Float[Array, ""]:
    """Roughly, the standard deviation of the state over that of the observations."""
    return jnp.sqrt(jnp.maximum(1 - (sketch.noise_sd / sketch.spread) ** 2, 0.02))
