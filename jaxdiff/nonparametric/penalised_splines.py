"""The default estimator: splines for the drift and log σ², fitted together."""

import equinox as eqx
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array

from .axis import choose_axis
from .blocks import Blocks, Observations, average
from .curve import Curve, Curves
from .family import Family, pilot_fit
from .quasi_likelihood import QuasiLikelihood
from .scoring import maximise
from .width import choose_size

_TAIL = 0.005  # the share of its time that the state spends beyond each end of the interval


class PenalisedSplines(eqx.Module):
    """Penalised splines fitted by a filter's quasi-likelihood. The default; nothing to tune.

    Args:
        size: Observations averaged at a time. By default, as many as loses no accuracy.
        intervals: Knot intervals of each curve. This only limits the finest detail: the
            smoothness is chosen from the data.
    """

    size: int | None = eqx.field(static=True, default=None)
    intervals: int = eqx.field(static=True, default=24)

    def __check_init__(self) -> None:
        if self.size is not None and not (self.size >= 1 and self.size == int(self.size)):
            raise ValueError(f"size = {self.size}. Give a count of observations, or None.")
        if self.intervals < 4:
            raise ValueError(f"intervals must be at least 4; got {self.intervals}.")

    def estimate(
        self, data: Observations, noise_variance: Array | None, interval: Array | None
    ) -> Curves:
        size = choose_size(data) if self.size is None else jnp.asarray(self.size, jnp.int32)
        if noise_variance is not None and self.size is None:
            size = jnp.where(noise_variance > 0, size, 1)
        blocks = average(data, size)
        sample = blocks.sample()
        axis = choose_axis(sample, *_extent(blocks, interval))
        step = blocks.typical_gap()
        family = Family(axis, pilot_fit(blocks, step), noise_variance, self.intervals)
        likelihood = QuasiLikelihood.of(family, blocks, step)
        mode = maximise(likelihood)
        theta, covariance, visits = mode.theta, mode.covariance, mode.visits

        if interval is None:
            interval = _supported(likelihood.filter.nodes, visits)
        extent = jnp.stack([axis.low, axis.high])
        return Curves(
            drift=Curve(Partial(Family.drift_basis, family), theta, covariance),
            variance=Curve(
                Partial(Family.log_variance_basis, family), theta, covariance, logarithmic=True
            ),
            noise_variance=family.noise_variance(theta),
            interval=jnp.clip(interval, *extent),
            extent=extent,
            size=size,
            sample=sample,
            steps=jnp.round(visits.sum()).astype(int),
            converged=mode.decrement < 1,
        )


def _extent(blocks: Blocks, interval: Array | None) -> tuple[Array, Array]:
    """The range of the blocks, widened towards a requested interval by at most its own length."""
    low, high = blocks.range()
    if interval is None:
        return low, high
    return jnp.clip(interval[0], 2 * low - high, low), jnp.clip(interval[1], high, 2 * high - low)


def _supported(nodes: Array, visits: Array) -> Array:
    """Where the hidden state spends its time. Noise carries the observations further."""
    shares = (jnp.cumsum(visits) - visits / 2) / visits.sum()
    return jnp.interp(jnp.array([_TAIL, 1 - _TAIL]), shares, nodes)
