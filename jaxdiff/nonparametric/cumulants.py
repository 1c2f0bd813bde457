"""The cumulants of a step of any length, from the backward equation on a grid."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

# Step lengths at which the cumulants are tabulated, in units of the typical step. Cumulants per
# unit time change so slowly from one to the next that a step simply uses the nearest.
HORIZONS = np.concatenate(
    [np.arange(1, 9) / 8, np.arange(5, 9) / 4, np.arange(5, 9) / 2, [5, 6, 7, 8, 10, 12, 14, 16]]
)


def nearest_horizon(steps: Float[Array, "..."]) -> Int[Array, "..."]:
    return jnp.searchsorted((HORIZONS[1:] + HORIZONS[:-1]) / 2, steps, method="compare_all")


def step_cumulants(
    x: Float[Array, " nodes"],
    drift: Float[Array, " nodes"],
    variance: Float[Array, " nodes"],
    step: Float[Array, ""],
    horizons: Int[Array, ""] | int,
    orders: int,
) -> Float[Array, "horizons nodes orders"]:
    """Up to four cumulants of X_t - x, divided by t, for the first `horizons` step lengths t.

    With generator L, the cumulant generating function K of X_t solves K' = LK + σ² (∂K/∂x)² / 2.
    Expanded, each cumulant has a linear equation that the lower ones feed. This form has no
    cancellation, so it stays exact as t falls to zero however coarse the grid.
    """
    down, up = _jump_rates(x, drift, variance)
    times = jnp.asarray(HORIZONS) * step
    lengths = jnp.diff(times, prepend=0.0)

    def extend(horizon: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        before, table = state
        half = lengths[horizon] / 2
        after: list[Array] = []
        slopes: list[Array] = []
        for order, u in enumerate(before.T, start=1):
            fed = sum(math.comb(order, j + 1) * a * slopes[-1 - j] for j, a in enumerate(slopes))
            source = drift if order == 1 else variance * fed / 2
            # Half of a Crank–Nicolson step.
            middle = jax.lax.linalg.tridiagonal_solve(
                -half * down, 1 + half * (down + up), -half * up, (u + half * source)[:, None]
            )[:, 0]
            slopes.append((order == 1) + _central_change(middle) / _central_change(x))
            after.append(2 * middle - u)
        row = jnp.stack(after, axis=-1)
        return row, table.at[horizon].set(row / times[horizon])

    table = jnp.ones((len(HORIZONS), len(x), orders))
    return jax.lax.fori_loop(0, horizons, extend, (jnp.zeros_like(table[0]), table))[1]


def _jump_rates(x: Array, drift: Array, variance: Array) -> tuple[Array, Array]:
    """The generator as rates of jumps to the neighbouring nodes, exact for linear functions."""
    gaps = jnp.diff(x)
    left, right = jnp.append(gaps[0], gaps), jnp.append(gaps, gaps[-1])
    # Where drift dominates, just enough diffusion is added to keep both rates positive.
    variance = jnp.maximum(variance, jnp.maximum(drift * right, -drift * left))
    down = (variance - drift * right) / (left * (left + right))
    up = (variance + drift * left) / (right * (left + right))
    # At the ends functions are taken to be straight, so only an inward drift acts.
    down = down.at[0].set(0.0).at[-1].set(jnp.maximum(-drift[-1], 0.0) / gaps[-1])
    up = up.at[-1].set(0.0).at[0].set(jnp.maximum(drift[0], 0.0) / gaps[0])
    return down, up


def _central_change(u: Array) -> Array:
    return jnp.append(u[1:], u[-1]) - jnp.append(u[0], u[:-1])
