"""How long a diffusion takes to forget its start, and to reach a level."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..models import Diffusion
from ..models.diffusion import Scalar
from ..numerics.quadrature import integrate
from ..numerics.tracing import frozen

_ITERATIONS = 256
_BETWEEN = 4096
_BEHIND = np.geomspace(1e-9, 1e12, 12288)  # in units of the distance to the level


def relaxation_time(model: Diffusion) -> Scalar:
    """One over the spectral gap of the generator; NaN where there is no stationary law.

    The generator's inverse is two running sums, so its top eigenvalue comes by power iteration.
    """
    law = model.stationary()
    mass, x = law.weights, law.nodes

    def scale_density(point: Array) -> Array:
        return 2 * jnp.exp(-law.log_density(point)) / model.volatility_at(point) ** 2

    resistance = integrate(scale_density, x[:-1], x[1:], 2)
    resistance = jnp.where(jnp.isfinite(resistance), resistance, 0.0)

    def flux(mass: Array, mode: Array) -> tuple[Array, Array]:
        centred = mode - mass @ mode
        load = mass * centred
        # Summing from the nearer end keeps the tails from being rounded away.
        left, right = jnp.cumsum(load)[:-1], -jnp.cumsum(load[::-1])[::-1][1:]
        return jnp.where(jnp.cumsum(mass)[:-1] < 0.5, left, right), load @ centred

    def iterate(_: int, mode: Array) -> Array:
        flow, variance = flux(frozen(mass), mode)
        slope = -frozen(resistance) * flow / jnp.sqrt(variance)
        middle = jnp.argmax(frozen(mass))
        rises = jnp.where(jnp.arange(len(slope)) >= middle, slope, 0.0)
        falls = jnp.cumulative_sum((slope - rises)[::-1], include_initial=True)[::-1]
        return jnp.cumulative_sum(rises, include_initial=True) - falls

    # The quotient is stationary in the mode, so its derivatives need not follow the iteration.
    mode = jax.lax.fori_loop(0, _ITERATIONS, iterate, jnp.cumsum(frozen(mass)))
    flow, variance = flux(mass, mode)
    return resistance @ flow**2 / variance


def passage_time(model: Diffusion, level: Scalar, start: Scalar) -> Scalar:
    """The mean time from `start` to `level`; infinite if the state may wander off for good.

    It is the integral, between the two, of the scale density times the speed measure of all that
    lies behind. An end that the state can reach reflects it.
    """
    support = model.support
    near, far = support.to_line(start), support.to_line(level)
    offsets = np.concatenate([-_BEHIND[::-1], np.linspace(0.0, 1.0, _BETWEEN + 1)])
    t = near + (far - near) * offsets
    if not support.is_line:
        t = jnp.clip(t, -100.0, 100.0)

    def slope(point: Array) -> Array:
        x = support.from_line(point)
        return 2 * model.drift_at(x) / model.volatility_at(x) ** 2 * support.line_slope(point)

    rises, split = integrate(slope, t[:-1], t[1:], 2), len(_BEHIND)
    behind = -jnp.cumsum(rises[:split][::-1])[::-1]
    exponent = jnp.append(behind, jnp.cumulative_sum(rises[split:], include_initial=True))
    stretch = jnp.log(support.line_slope(t))
    speed = exponent + stretch + jnp.log(2 / model.volatility_at(support.from_line(t)) ** 2)
    cells = _log_integrals(speed, jnp.abs(jnp.diff(t)))
    usable = jnp.isfinite(cells)
    totals = jax.lax.cumlogsumexp(jnp.where(usable, cells, -1e300))[split - 1 :]
    pace = totals + (stretch - exponent)[split:]
    time = jnp.exp(_log_integrals(pace, jnp.abs(jnp.diff(t[split:])))).sum()
    escapes = cells[jnp.argmax(usable) + 1] > totals[-1] - 16
    return jnp.where(level == start, 0.0, jnp.where(escapes, jnp.inf, time))


def _log_integrals(logs: Float[Array, " nodes"], widths: Array) -> Float[Array, " cells"]:
    """The log-integral over each cell of a function whose logarithm is linear there."""
    drop = jnp.maximum(jnp.abs(jnp.diff(logs)), 1e-12)
    return jnp.maximum(logs[:-1], logs[1:]) + jnp.log(widths * -jnp.expm1(-drop) / drop)
