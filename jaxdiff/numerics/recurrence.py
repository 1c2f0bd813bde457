"""A linear recurrence with a constant coefficient, as matrix products."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

_BLOCK = 32


def discounted_sums(log_discount: ArrayLike, values: Float[Array, " n"]) -> Float[Array, " n"]:
    """The sums s[t] = values[t] + exp(log_discount) s[t - 1], without a sequential loop."""
    size = len(values) if len(values) <= 2 * _BLOCK else _BLOCK
    blocks = jnp.pad(values, (0, -len(values) % size)).reshape(-1, size)
    powers = jnp.exp(log_discount * np.arange(size + 1))
    lags = np.arange(size) - np.arange(size)[:, None]
    sums = blocks @ jnp.where(lags >= 0, powers[np.abs(lags)], 0.0)
    if len(blocks) > 1:
        carried = discounted_sums(log_discount * size, sums[:, -1])
        sums += jnp.append(0.0, carried[:-1])[:, None] * powers[1:]
    return sums.ravel()[: len(values)]
