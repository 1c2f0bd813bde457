"""A linear recurrence with a constant coefficient, in about √n sequential steps."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def discounted_sums(
    log_discount: Float[Array, ""], values: Float[Array, " n"]
) -> Float[Array, " n"]:
    """The sums s[t] = values[t] + exp(log_discount) s[t - 1]."""
    size = math.gcd(len(values), 1 << len(values).bit_length() // 2)
    powers = jnp.exp(log_discount * np.arange(1, size + 1))

    def within(total: Array, row: Array) -> tuple[Array, Array]:
        return (powers[0] * total + row,) * 2

    def across(total: Array, block: Array) -> tuple[Array, Array]:
        return powers[-1] * total + block, total

    blocks = values.reshape(-1, size)
    ends, sums = jax.lax.scan(within, jnp.zeros(len(blocks)), blocks.T)
    carried = jax.lax.scan(across, jnp.zeros(()), ends)[1]
    return (sums.T + carried[:, None] * powers).ravel()
