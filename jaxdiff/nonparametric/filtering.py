"""One step of a filter that follows the hidden state's mean, variance and skewness.

Each prediction averages the tabulated cumulants of a step over the uncertainty in its start,
which is what corrects for noise in the regressor. A Kalman update would then be biased on coarse
steps, where predictions are far from Gaussian (by 20% of σ² in a double well); so the update is
that of a Gaussian mixture with the predicted skewness and kurtosis.

Derivatives in the coefficients are those of the Kalman filter. They only weight the residuals, so
leaving out the higher cumulants' share costs no bias.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..numerics.record import Record
from .axis import Axis

_Z, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_HE2, _HE3 = _Z**2 - 1, _Z**3 - 3 * _Z
_BETWEEN = 0.6  # the share of a prediction's variance that lies between the mixture's components


class Dynamics(NamedTuple):
    """What the filter needs of a model. Its Jacobian has the same form, with one more axis."""

    cumulants: Float[Array, "horizons nodes orders"]
    noise_variance: Float[Array, ""]


class Row(NamedTuple):
    """A block, and the step that leads to it unless the filter starts afresh there."""

    value: Float[Array, ""]
    members: Float[Array, ""]
    blur: Float[Array, ""]
    gap: Float[Array, ""]
    horizon: Int[Array, ""]
    linked: Bool[Array, ""]


class Slopes(NamedTuple):
    """How a prediction's mean and variance depend on the belief before it, and on the table."""

    on_belief: Float[Array, "2 2"]
    nodes: Int[Array, " points"]
    weights: Float[Array, " points"]
    offsets: Float[Array, " points"]


class Forecast(NamedTuple):
    """The filter's view of a block just before seeing it."""

    residual: Float[Array, ""]
    variance: Float[Array, ""]
    gain: Float[Array, ""]
    slopes: Slopes


class MomentFilter(Record):
    """The parts of the filter that stay the same throughout a fit.

    Attributes:
        step: The unit of the tabulated step lengths.
        start: The state's cumulants at the start of a path, or after a very long gap. A flat
            law would bias the curves on short noisy paths: see `benchmarks.curves_filter`.
    """

    axis: Axis
    nodes: Float[Array, " nodes"]
    step: Float[Array, ""]
    start: Float[Array, " 4"]

    def advance(
        self, dynamics: Dynamics, belief: Float[Array, " 3"], row: Row
    ) -> tuple[Float[Array, " 3"], Forecast]:
        """The state's first three cumulants after seeing a block, and the block's forecast."""
        moved, diffusion, slopes = self._predict(dynamics, belief, row)
        prior = jnp.where(row.linked, moved, self.start)
        error = dynamics.noise_variance / row.members - diffusion * row.blur
        residual, variance = row.value - prior[0], prior[1] + error
        gain = prior[1] / variance
        # Only the linear update has a meaning when averaging has left a negative error variance.
        linear = jnp.stack([prior[0] + gain * residual, gain * error, 0.0])
        belief = jnp.where(error > 0, _mixture_update(prior, row.value, error), linear)
        return belief, Forecast(residual, variance, gain, slopes)

    def _predict(self, dynamics: Dynamics, belief: Array, row: Row) -> tuple[Array, Array, Slopes]:
        """Four cumulants of the state a step later, and the step's variance per unit time."""
        mean, variance, skew = belief
        cells = len(self.nodes) - 1
        # The table cannot show slopes on a finer scale than its cells.
        floor = (0.25 * self.axis.stretch(mean) / cells) ** 2
        sd = jnp.sqrt(jnp.maximum(variance, floor))
        x = mean + sd * _Z
        weights = (1 + jnp.clip(skew / sd**3, -0.4, 0.4) * _HE3 / 6) * _WEIGHTS
        cell = jnp.clip(self.axis.to_unit(x) * cells, 0, cells - 1).astype(jnp.int32)
        left, right = self.nodes[cell], self.nodes[cell + 1]
        fraction = jnp.clip((x - left) / (right - left), 0.0, 1.0)
        below = dynamics.cumulants[row.horizon, cell]
        above = dynamics.cumulants[row.horizon, cell + 1]
        rates = below + fraction[:, None] * (above - below)
        shift, spread, third, fourth = row.gap * rates.T

        def expect(values: Array) -> Array:
            return jnp.sum(weights * values)

        # The step's mean, split into a line and what is left. The state's variance may be
        # negative for blocks without noise, and then only the line carries it.
        slope = 1 + expect(shift * _Z) / sd
        curved = shift - expect(shift) - (slope - 1) * sd * _Z
        offset = slope * jnp.maximum(variance, 0.0) / sd * _Z + curved
        fourth += offset**4 + 6 * offset**2 * spread + 3 * spread**2 + 4 * offset * third
        moved = [
            mean + expect(shift),
            variance * slope**2 + expect(curved**2 + spread),
            expect(third + offset**3 + 3 * offset * spread),
            expect(fourth) - 3 * expect(offset**2 + spread) ** 2,
        ]

        # By Stein's lemma, derivatives in the mean and variance are expectations too.
        widening = _HE2 / (2 * sd**2) * (variance > floor)
        bend = expect(shift * widening)
        tilt = expect(spread * _Z) / sd + 4 * slope * bend * variance
        on_belief = jnp.array([[slope, bend], [tilt, slope**2 + expect(spread * widening)]])
        slopes = Slopes(on_belief * row.linked, cell + (fraction > 0.5), weights, offset)
        return jnp.stack(moved), expect(rates[:, 1]), slopes


def differentiate(
    jacobian: Dynamics, d_belief: tuple[Array, Array], step: tuple[Row, Forecast]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Derivatives of the mean and variance: of the state after a block, and of its forecast."""
    row, (residual, variance, gain, slopes) = step
    table = jacobian.cumulants[row.horizon, slopes.nodes]
    d_drift = _combine(slopes.weights, table[:, 0])
    d_diffusion = _combine(slopes.weights, table[:, 1])
    d_stretch = _combine(2 * slopes.weights * slopes.offsets, table[:, 0])
    d_mean = _combine(slopes.on_belief[0], d_belief) + row.gap * d_drift
    d_prior = _combine(slopes.on_belief[1], d_belief) + row.gap * (d_diffusion + d_stretch)
    d_error = jacobian.noise_variance / row.members - d_diffusion * row.blur
    d_gain = ((1 - gain) * d_prior - gain * d_error) / variance
    after = (1 - gain) * d_mean + d_gain * residual, (1 - gain) ** 2 * d_prior + gain**2 * d_error
    return after, (d_mean, d_prior + d_error)


def _combine(weights: Array, rows: Array | tuple[Array, ...]) -> Array:
    """A weighted sum, written out so that it fuses with its neighbours."""
    return functools.reduce(jnp.add, (w * row for w, row in zip(weights, rows, strict=True)))


def _mixture_update(prior: Float[Array, " 4"], value: Array, error: Array) -> Float[Array, " 3"]:
    """Bayes' rule for five Gaussians, placed by a Cornish–Fisher expansion of the prior."""
    sd = jnp.sqrt(prior[1])
    square = jnp.clip(prior[2] / sd**3 / (6 * _BETWEEN), -0.4, 0.4)
    cube = (prior[3] / sd**4 - 48 * _BETWEEN * square**2) / (24 * _BETWEEN**1.5)
    cube = jnp.clip(cube, -0.1, 0.1)
    between = _BETWEEN + 2 * square**2 + 6 * cube**2
    allowed = jnp.minimum(between, 0.85)
    places = (_BETWEEN**0.5 * _Z + square * _HE2 + cube * _HE3) * jnp.sqrt(allowed / between)
    centres, width = prior[0] + sd * places, prior[1] * (1 - allowed)

    weights = jax.nn.softmax(np.log(_WEIGHTS) - (value - centres) ** 2 / (width + error) / 2)
    centres += width / (width + error) * (value - centres)
    mean = jnp.sum(weights * centres)
    variance = width * error / (width + error) + jnp.sum(weights * (centres - mean) ** 2)
    return jnp.stack([mean, variance, jnp.sum(weights * (centres - mean) ** 3)])
