"""How long a diffusion takes to forget its start, and to reach a level."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..numerics.tracing import frozen
from .speed import SpeedMeasure
from .stationary import StationaryLaw
from .table import Mesh, Table

Scalar = Float[Array, ""]

_BETWEEN = 4096
_BEHIND = 12288
_NEAREST, _FURTHEST = 1e-9, 1e12  # behind the start, in units of the distance to the level


def relaxation_time(tables: tuple[Table], iterations: int = 256) -> Scalar:
    """One over the spectral gap of the generator; NaN where there is no stationary law.

    The generator's inverse is two running sums, so its top eigenvalue comes by power iteration.
    """
    (table,), law = tables, StationaryLaw(*tables)
    mass, log_pace = law.weights, jnp.log(2 * (table.dx / table.volatility)[::2] ** 2)
    # The integral of the scale density over each cell.
    logs = log_pace - jnp.log(jnp.maximum(mass, 1e-300))
    resistance = jnp.exp(_log_integrals(logs))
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
    mode = jax.lax.fori_loop(0, iterations, iterate, jnp.cumsum(frozen(mass)))
    flow, variance = flux(mass, mode)
    return resistance @ flow**2 / variance


def passage_meshes(level: Any, start: Any, is_line: bool) -> tuple[Mesh, Mesh]:
    """From the start to the level, and from the start the other way; on the line coordinate."""
    away = (start - level) or 1.0
    furthest = start + _FURTHEST * away if is_line else np.sign(away) * 100.0
    behind = Mesh.about(start, _NEAREST * away, start, furthest, _BEHIND)
    return Mesh.between(start, start - away, _BETWEEN), behind


def passage_time(tables: tuple[Table, Table]) -> Scalar:
    """The mean time over a `passage_meshes`; infinite if the state may wander off for good.

    It is the integral, from the start to the level, of the scale density times the speed measure of
    all that lies behind. An end that the state can reach reflects it.
    """
    between, (ahead, back) = tables[0], (SpeedMeasure.of(table, 0) for table in tables)
    masses = jnp.append(_log_integrals(back.log_mass)[::-1], _log_integrals(ahead.log_mass))
    usable = masses > -1e250
    masses = jnp.where(usable, masses, -1e300)
    first = jax.nn.logsumexp(masses[:_BEHIND])
    totals = jnp.append(
        first, jax.lax.scan(lambda a, b: (jnp.logaddexp(a, b),) * 2, first, masses[_BEHIND:])[1]
    )
    pace = totals - ahead.exponent + jnp.log(2 * jnp.abs(between.dx[::2]))
    escapes = masses[jnp.argmax(usable) + 1] > totals[-1] - 16
    return jnp.where(escapes, jnp.inf, jnp.exp(_log_integrals(pace)).sum())


def _log_integrals(logs: Float[Array, " edges"]) -> Float[Array, " cells"]:
    """The log-integral over each cell of a function whose logarithm is linear there."""
    logs = jnp.maximum(logs, -1e300)
    drop = jnp.maximum(jnp.abs(jnp.diff(logs)), 1e-12)
    return jnp.maximum(logs[:-1], logs[1:]) + jnp.log(-jnp.expm1(-drop) / drop)
