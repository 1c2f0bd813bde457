"""How many observations the default estimator averages at a time."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from .blocks import Observations, spread_evenly

_MIN_WINDOWS = 8


def choose_size(data: Observations) -> Int[Array, ""]:
    """The largest block that loses next to nothing: about half of ℓ = τ / (σ √step).

    The difference between the sums of two adjacent runs of p observations has mean square
    2pτ² (1 + p² / 3ℓ²). We find the p at which the bracket reaches 7/3, which is 2ℓ.
    """
    n = len(data.value)
    sums = jnp.cumulative_sum(data.value - data.value[0], include_initial=True)
    runs = 2 ** jnp.arange(max((n // _MIN_WINDOWS).bit_length(), 2))[:, None]
    start = spread_evenly(jnp.maximum(data.total - 2 * runs + 1, 1), min(n, 8192))
    end = jnp.minimum(start + 2 * runs, n)
    usable = (data.path[start] == data.path[end - 1]) & (_MIN_WINDOWS * runs <= data.total)
    difference = sums[end] - 2 * sums[start + runs] + sums[start]
    power = jnp.mean(difference**2 / runs, axis=1, where=usable)
    excess = jnp.log(power / power[0] / (7 / 3))

    # A run that is too long for the paths gives NaN, which ends the search as well.
    stop = jnp.argmax(jnp.append(~(excess < 0), True))
    below, above = excess[stop - 1], jnp.append(excess, jnp.nan)[stop]
    crossing = 2 ** (stop - 1 + jnp.nan_to_num(below / (below - above)))
    return jnp.maximum(jnp.floor(crossing / 4), 1).astype(jnp.int32)
