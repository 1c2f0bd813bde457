"""What a series asks of the filter's nodes."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..models import Diffusion
from ..numerics.special import exprel
from ..sketch import Sketch
from .initial import Initial, signal_share
from .span import Chart, state_range
from .track import Errors, Track
from .window import boundary_powers


class Survey(NamedTuple):
    """Where the state of a series lies, and how it was sampled.

    Attributes:
        x: Typical states.
        share: The share of the series near each.
        lengths: The spacing of a grid's nodes there, times their number.
        width: The range of the state.
        gap: The mean time between observations.
        shortest: The least such time.
        longest_bridge: The noise variance, over σ², that the longest run of missing rows is like.
        singular: Whether densities are singular at an end of the range.
        clearance: The least distance from an observation to an end of the domain.
        jump: The largest step, in standard deviations. A grid's error is absolute, so the
            further out that is, the more nodes it needs.
    """

    x: Float[Array, " bins"]
    share: Float[Array, " bins"]
    lengths: Float[Array, " bins"]
    width: Float[Array, ""]
    gap: Float[Array, ""]
    shortest: Float[Array, ""]
    longest_bridge: Float[Array, ""]
    singular: Bool[Array, ""]
    clearance: Float[Array, ""]
    jump: Float[Array, ""]

    @classmethod
    def of(
        cls, model: Diffusion, errors: Errors | None, track: Track, initial: Initial, sketch: Sketch
    ) -> Self:
        gaps = jnp.where(track.moved, track.gaps, 0.0)
        walls = state_range(model, errors, track, initial, 12.0, gaps.max())
        chart, counts = Chart.of(model, walls.ends), sketch.bins.count
        levels = sketch.centre + signal_share(sketch) * (sketch.bins.level - sketch.centre)
        s = jnp.clip(chart.from_state(levels), -0.95, 0.95)
        singular = jnp.array(False)
        if walls.touched is not None:
            singular = (walls.touched & (boundary_powers(model, walls.ends) < 1.5)).any()
        return cls(
            chart.to_state(s),
            counts / counts.sum(),
            np.pi * jnp.sqrt(1 - s**2) * chart.slope(s) * (counts > 0),
            walls.ends[1] - walls.ends[0],
            gaps.sum() / track.moved.sum(),
            jnp.where(track.moved, gaps, jnp.inf).min(),
            (gaps - track.steps * track.moved).max() / 16,
            singular,
            jnp.min(model.support.clearance(track.y), where=track.observed, initial=jnp.inf),
            _largest_jump(model, errors, track, walls.ends),
        )


class Demands(NamedTuple):
    """What a series asks of a layout, at given parameters.

    Attributes:
        nodes: The size of a grid that reads the noise density at its nodes.
        integrated_nodes: That of a grid that integrates it.
        window_nodes: The number of nodes in each row, if they follow the data.
        normal_nodes: Likewise, if they are Gauss–Hermite nodes.
        memory: The number of rows that the filter takes to forget.
        step: The mean step, in units of the model's relaxation time.
    """

    nodes: Float[Array, ""]
    integrated_nodes: Float[Array, ""]
    window_nodes: Float[Array, ""]
    normal_nodes: Float[Array, ""]
    memory: Float[Array, ""]
    step: Float[Array, ""]

    @classmethod
    def of(cls, model: Diffusion, errors: Errors | None, track: Track, survey: Survey) -> Self:
        x, share, lengths, width, gap, shortest, longest_bridge, singular, clearance, jump = survey
        volatility = model.volatility_at(x)
        rates = jnp.abs(jax.jvp(model.unit_drift, (x,), (volatility,))[1])
        pace = jnp.sqrt(share @ rates**2)
        noise = least_noise = jnp.zeros(()) if errors is None else errors.sd(None) ** 2
        if track.y_sd is not None:
            noise = jnp.mean(track.y_sd, where=track.observed) ** 2
            least_noise = jnp.min(track.y_sd, where=track.observed, initial=jnp.inf) ** 2

        # Variances of the state: after one step, predicted, and given all the other rows.
        step = volatility**2 * gap * exprel(-2 * jnp.minimum(rates * gap, 1.0))
        predicted = (step + jnp.sqrt(step * (step + 4 * noise))) / 2
        predicted = jnp.minimum(predicted, step + volatility**2 / (2 * pace))
        cavity = jnp.minimum(predicted / 2, least_noise + volatility**2 * shortest)
        nodes = 0.68 * (lengths * jnp.sqrt(1 / cavity + 1 / least_noise)).max()
        smooth = errors is not None and errors.is_smooth
        integrated_nodes = 1.25 * (lengths / jnp.sqrt(cavity + smooth * least_noise)).max()
        # Under strong noise the predicted density is the narrowest thing to resolve.
        nodes, integrated_nodes = jnp.maximum(
            jnp.stack([nodes, integrated_nodes]), 1.45 * (lengths / jnp.sqrt(predicted)).max()
        )
        mixing = 12 * (share @ volatility / width) ** 2
        forgetting = share @ jnp.log1p(predicted / (noise + 1e-9 * step)) + mixing * gap
        tails = jnp.where(jump < 7, jnp.sqrt(jnp.maximum((jump**2 + 10) / 30, 1.0)), jnp.inf)
        cramped = clearance < 6 * jnp.sqrt(noise)
        # The closer that a state is tied to its neighbours, the more nodes it needs.
        ties = ((noise + volatility**2 * longest_bridge) / (volatility**2 * shortest)) ** 2
        return cls(
            nodes=jnp.where(singular, jnp.inf, nodes * tails),
            integrated_nodes=integrated_nodes * tails,
            window_nodes=jnp.minimum(30 * (noise / (share @ step)) ** 0.25, 64) * (not smooth),
            normal_nodes=jnp.where(cramped, jnp.inf, 2.8 + 4.3 * (share @ ties) ** 0.25),
            memory=8 / forgetting * gap / jnp.mean(track.steps),
            # A linear model's density is exact at any step.
            step=pace * gap * (not model.is_linear),
        )


def _largest_jump(
    model: Diffusion, errors: Errors | None, track: Track, ends: Array
) -> Float[Array, ""]:
    sd = 0.0 if errors is None else jnp.max(errors.sd(track.y_sd) * track.observed)
    inset = 0.01 * (ends[1] - ends[0])
    pair = jnp.clip(jnp.stack([track.y, track.previous_y]), ends[0] + inset, ends[1] - inset)
    change = jnp.abs(track.y - track.previous_y)
    variance = model.volatility_at(pair).max(axis=0) ** 2 * track.gaps + 2 * sd**2
    jumps = (change - jnp.abs(model.drift_at(pair[1])) * track.gaps) / jnp.sqrt(variance)
    if errors is not None:  # heavy-tailed noise explains a jump by itself
        fall = errors.log_density(0 * change, track.y_sd) - errors.log_density(change, track.y_sd)
        jumps = jnp.minimum(jumps, jnp.sqrt(2 * jnp.abs(fall)))
    return jnp.where(track.moved, jumps, 0.0).max()
