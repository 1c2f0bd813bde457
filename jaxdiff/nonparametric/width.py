"""How many observations to average at a time.

All is read from the power at run length p: the mean square, over p, of the difference between the
sums of two adjacent runs. With white noise it is 2τ² (1 + p² / 3ℓ²), where ℓ = τ / (σ √step), until
it levels off at the state's relaxation time.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .blocks import Observations, spread_evenly

_FEWEST_RUNS = 8
_MOST_PAIRS = 16384


def emergence(data: Observations) -> Float[Array, ""]:
    """The run at which the diffusion emerges from the noise."""
    power, error = _power(data)
    return jnp.maximum(_clear_of_white_noise(power, error), _clear_of_flicker(power))


def choose_size(data: Observations) -> Int[Array, ""]:
    """Larger blocks would lose accuracy."""
    return jnp.maximum(jnp.floor(emergence(data) / 4), 1).astype(jnp.int32)


def _power(data: Observations) -> tuple[Float[Array, " octaves"], Float[Array, " octaves"]]:
    """The power at p = 1, 2, 4, ..., relative to the first, and its relative error."""
    n = len(data.rows)
    values = jnp.nan_to_num(data.value(jnp.arange(n)))  # padding may point at a missing value
    sums = jnp.cumulative_sum(values - values[0], include_initial=True)
    runs = 2 ** jnp.arange(max((n // _FEWEST_RUNS).bit_length(), 2))[:, None]
    start = spread_evenly(jnp.maximum(data.total - 2 * runs + 1, 1), min(n, _MOST_PAIRS))
    end = jnp.minimum(start + 2 * runs, n)
    usable = (data.path(start) == data.path(end - 1)) & (_FEWEST_RUNS * runs <= data.total)
    difference = sums[end] - 2 * sums[start + runs] + sums[start]
    power = jnp.mean(difference**2 / runs, axis=1, where=usable)  # NaN if no path is long enough
    return power / power[0], jnp.sqrt(2 * runs[:, 0] / data.total + 4 / _MOST_PAIRS)


def _clear_of_white_noise(power: Array, error: Array) -> Float[Array, ""]:
    """2ℓ, or the run at which the power has made a third of its rise if that comes sooner."""
    rise = jnp.nanmax(power / (1 + 2 * error)) - 1
    excess = jnp.log(power / (1 + jnp.minimum(rise, 4.0) / 3))
    stop = jnp.argmax(excess >= 0)
    below, above = excess[stop - 1], excess[stop]
    return jnp.where(rise > 0, 2 ** (stop - 1 + below / (below - above)), 1.0)


def _clear_of_flicker(power: Array) -> Float[Array, ""]:
    """The run up to which the power grows as p^0.5 to p^1, if it does so for four octaves.

    A diffusion with white noise passes through those slopes much faster. Staying there is the mark
    of an instrument's correlated noise, which averaging makes nearly white.
    """
    growth = power[1:] / power[:-1]
    octaves = jnp.argmin(jnp.append((growth > 2**0.5) & (growth < 2), False))
    return jnp.where(octaves >= 4, 2.0**octaves, 1.0)
