"""Isolated wild observations, a single one of which would ruin a Gaussian quasi-likelihood."""

import jax.numpy as jnp
from jaxtyping import Array

from .blocks import Observations
from .chunks import WIDTH, over_chunks

_THRESHOLD = 6.0  # in mean absolute changes; Gaussian noise would need an error of 7 sds
_NEIGHBOURS = 4  # on each side


def without_spikes(data: Observations, noise_sd: Array | float) -> Observations:
    """Drop leaps out and straight back that are huge for the series and for their neighbours."""
    longest = 4 * data.typical_gap()

    def change(index: Array) -> Array:
        return jnp.where(data.gap(index) <= longest, data.value(index) - data.value(index - 1), 0.0)

    mean = over_chunks(lambda index: jnp.abs(change(index)).sum(), data.total, WIDTH) / data.total
    least = jnp.maximum(mean, 4 * noise_sd)  # a given level counts its law's long tails in

    def is_spike(index: Array) -> Array:
        changes = change(index[0] + jnp.arange(-_NEIGHBOURS, len(index) + _NEIGHBOURS + 1))
        window = [changes[lag : lag + len(index)] for lag in range(2 * _NEIGHBOURS + 2)]
        out, back = window.pop(_NEIGHBOURS), window.pop(_NEIGHBOURS)
        scale = jnp.maximum(sum(map(jnp.abs, window)) / len(window), least)
        return (out * back < 0) & (jnp.minimum(jnp.abs(out), jnp.abs(back)) > _THRESHOLD * scale)

    return data.without(is_spike)
