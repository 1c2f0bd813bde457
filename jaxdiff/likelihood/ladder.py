"""The layouts of nodes, from cheap to dear, and which of them can resolve a series."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..models import Diffusion
from ..noise import Gaussian, Noise
from ..numerics.special import exprel
from ..sketch import Sketch
from ..transitions import Exact, Transition
from .direct import Direct
from .following import Following
from .grid import Grid
from .kalman import Kalman, is_linear
from .kernel import has_closed_form
from .span import Chart, state_range
from .track import Errors, Start, Track
from .window import boundary_powers

Layout = Kalman | Direct | Grid | Following

_OVERLAPS = {32: 16, 48: 32, 64: 64, 96: 128, 144: 256, 216: 512}
_SHORT_STEP = 0.12  # in the model's fastest relaxation time


def ladder(model: Diffusion, noise: Noise | None, transition: Transition) -> tuple[Layout, ...]:
    """Every layout that could serve, the cheapest first."""
    exact, closed = isinstance(transition, Exact), has_closed_form(model)
    if noise is None and (closed or not exact):
        return (Direct(transition, expanded=False),)
    if not exact:
        return tuple(Following(transition, nodes, 1) for nodes in (24, 40, 64, 96))
    if type(noise) is Gaussian and is_linear(model):
        return (Kalman(),)

    def grids(integrated: bool, *sizes: int) -> list[Layout]:
        if not integrated and (noise is None or not Errors(noise).is_smooth):
            return []
        return [Grid(nodes, _OVERLAPS[nodes], integrated) for nodes in sizes]

    def following(*shapes: tuple[int, int]) -> list[Layout]:
        return [Following(transition, *s) for s in shapes if s[1] == 1 or not is_linear(model)]

    if noise is None:
        first, last = following((16, 4)), following((24, 8), (32, 16))
        return (
            Direct(transition, True),
            *grids(True, 48, 64, 96),
            *first,
            *grids(True, 144),
            *last,
        )
    return (
        *grids(False, 32, 48, 64, 96),
        *grids(True, 48, 64),
        *grids(False, 144),
        *grids(True, 96),
        *following((24, 1)),
        *grids(True, 144),
        *following((40, 1), (24, 3), (64, 1), (40, 3)),
        *grids(True, 216),
        *([Following(transition, 24, 1, closed=True)] * (closed and not is_linear(model))),
        *following((96, 1), (64, 4)),
    )


def general_rung(layouts: tuple[Layout, ...]) -> int:
    """The layout for traced calls, which cannot retry: one that serves most series."""
    if isinstance(layouts[0], Direct):
        matches = [isinstance(layout, Following) for layout in layouts]
    else:
        matches = [isinstance(layout, Grid) and layout.nodes >= 64 for layout in layouts]
    return int(np.argmax(matches))


class Demands(NamedTuple):
    """What a series asks of a layout, at given parameters.

    Attributes:
        nodes: The size of a grid that reads the noise density at its nodes.
        integrated_nodes: That of a grid that integrates it.
        window_nodes: The number of nodes in each row, if they follow the data.
        memory: The number of rows that the filter takes to forget.
        step: A long step, in units of the model's fastest relaxation time.
        jumps: Whether some step is too unlikely for a grid, whose error is absolute.
    """

    nodes: Float[Array, ""]
    integrated_nodes: Float[Array, ""]
    window_nodes: Float[Array, ""]
    memory: Float[Array, ""]
    step: Float[Array, ""]
    jumps: Bool[Array, ""]

    @classmethod
    def of(
        cls,
        model: Diffusion,
        errors: Errors | None,
        track: Track,
        stationary: Start,
        sketch: Sketch,
    ) -> Self:
        moved = track.observed & (track.previous >= 0)
        gaps = jnp.where(moved, track.gaps, 0.0)
        gap, shortest = gaps.sum() / moved.sum(), jnp.where(moved, gaps, jnp.inf).min()
        walls = state_range(model, errors, track, stationary, 12.0, gaps.max())
        chart = Chart.of(model, walls.ends)
        signal = jnp.sqrt(jnp.maximum(1 - (sketch.noise_sd / sketch.spread) ** 2, 0.02))
        levels = sketch.centre + signal * (sketch.bins.level - sketch.centre)
        s = jnp.clip(chart.from_state(levels), -0.95, 0.95)
        x, share = chart.to_state(s), sketch.bins.count / sketch.bins.count.sum()
        volatility = model.volatility_at(x)
        rates = jnp.abs(jax.jvp(model.unit_drift, (x,), (volatility,))[1])
        pace = jnp.sqrt(share @ rates**2)

        sds = jnp.zeros(()) if errors is None else errors.sd(track.y_sd)
        sds = jnp.broadcast_to(sds, moved.shape)
        noise = (jnp.where(moved, sds, 0.0).sum() / moved.sum()) ** 2
        least_noise = jnp.where(moved, sds, jnp.inf).min() ** 2
        # Variances of the state: after one step, predicted, and given all the other rows.
        step = volatility**2 * gap * exprel(-2 * jnp.minimum(rates * gap, 1.0))
        predicted = (step + jnp.sqrt(step * (step + 4 * noise))) / 2
        predicted = jnp.minimum(predicted, step + volatility**2 / (2 * pace))
        cavity = jnp.minimum(predicted / 2, least_noise + volatility**2 * shortest)
        lengths = np.pi * jnp.sqrt(1 - s**2) * chart.slope(s) * (share > 0)
        nodes = 0.68 * (lengths * jnp.sqrt(1 / cavity + 1 / least_noise)).max()
        smoothing = least_noise * (errors is not None and errors.is_smooth)
        integrated_nodes = 1.25 * (lengths / jnp.sqrt(cavity + smoothing)).max()
        window_nodes = jnp.zeros(())
        if errors is not None and not errors.is_smooth:
            window_nodes = jnp.minimum(30 * (noise / (share @ step)) ** 0.25, 64)
        if walls.touched is not None:
            singular = walls.touched & (boundary_powers(model, walls.ends) < 1.5)
            nodes = jnp.where(singular.any(), jnp.inf, nodes)

        mixing = jnp.maximum(sketch.rate, 12 * (share @ volatility / jnp.ptp(walls.ends)) ** 2)
        forgetting = share @ jnp.log1p(predicted / (noise + 1e-9 * step)) + mixing * gap
        memory = 8 / forgetting * gap / jnp.mean(track.steps)
        jumps = _has_jumps(model, errors, track, sds, walls.ends)
        # A linear model's density is exact at any step.
        pace *= not is_linear(model)
        return cls(nodes, integrated_nodes, window_nodes, memory, pace * gap, jumps)

    def met_by(self, layout: Layout) -> Bool[Array, ""]:
        if isinstance(layout, Grid):
            nodes = self.integrated_nodes if layout.integrated else self.nodes
            return (nodes <= layout.nodes) & (self.memory <= layout.overlap) & ~self.jumps
        if isinstance(layout, Following) and not layout.closed:
            return (self.step <= _SHORT_STEP * layout.substeps) & (
                self.window_nodes <= layout.nodes
            )
        return self.step <= _SHORT_STEP if isinstance(layout, Direct) else jnp.array(True)


def _has_jumps(
    model: Diffusion, errors: Errors | None, track: Track, sds: Array, ends: Array
) -> Bool[Array, ""]:
    inset = 0.01 * (ends[1] - ends[0])
    pair = jnp.clip(jnp.stack([track.y, track.previous_y]), ends[0] + inset, ends[1] - inset)
    change = track.y - track.previous_y
    variance = model.volatility_at(pair).max(axis=0) ** 2 * track.gaps + 2 * sds.max() ** 2
    flow = jnp.abs(model.drift_at(pair[1])) * track.gaps
    jumps = (
        track.observed & (track.previous >= 0) & (jnp.abs(change) > flow + 7 * jnp.sqrt(variance))
    )
    if errors is not None:  # heavy-tailed noise explains a jump by itself
        peak = errors.log_density(jnp.zeros_like(change), track.y_sd)
        jumps &= errors.log_density(jnp.abs(change), track.y_sd) < peak - 22
    return jumps.any()
