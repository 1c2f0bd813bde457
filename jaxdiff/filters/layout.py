"""Where the state of a series can have been, and a lattice over that range."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..formulas import Formulas
from ..models.domain import SIDES, Ends, clearance, clip, from_line, to_line
from ..models.speed import SpeedMeasure
from ..models.table import Mesh, Table
from ..numerics.batching import column
from ..numerics.interpolation import accumulate, invert, simpson
from ..numerics.tracing import array_module
from ..observations.additive import Additive
from ..observations.base import locate
from ..series import Series
from ..transitions.bessel import STRONGEST
from ..transitions.lamperti import LEAST_POWER, MARGIN
from .base import at_rows

WIDE_CELLS = 512
MOST_NODES = 512
RAMP = 5  # nodes that a lattice spends on closing in on a wall

_FURTHEST = 12.0  # noise sds by which the state can lie beyond every observation
_SHARES = np.array([0.05, 0.3, 0.6, 1.0])  # of the depth, spent on the state at an observation
_SELDOM = 1.3  # few rows have the top volatility, so they may err 40 times as much as the rest
_RAMP_SCALE = 1.5  # in nodes: the trapezoid rule then errs by exp(-1.5 π²) on any power


class Survey(NamedTuple):
    """What a series asks of a filter, at given parameters.

    Attributes:
        steps: The range of the state, in sds of a step.
        errors: That in sds of the noise, where they are the least.
        noisiness: The noise's sd over that of a step, at the most.
        walls: Whether the state comes near a wall at the low end, and at the high.
        rows: The number of observations.
    """

    steps: Float[Array, ""]
    errors: Float[Array, ""]
    noisiness: Float[Array, ""]
    walls: Bool[Array, " 2"]
    rows: Int[Array, ""]


class Layout(NamedTuple):
    """The meshes of a filter's own table and of a wide one, and a lattice."""

    meshes: tuple
    lattice: Any


def wide_mesh(ends: Ends, centre: Array, spread: Array, extremes: Array) -> Mesh:
    """Fine where the data are, and reaching as far as formulas can be trusted. For a batch."""
    xp = array_module(ends, centre, spread, extremes)
    middle = to_line(ends, clip(ends, centre, 0.1 * spread))
    bounded, data = xp.isfinite(ends).any(0), to_line(ends, clip(ends, extremes, 0 * spread))
    width = spread / from_line(ends, middle)[1]
    width = xp.where(bounded, xp.minimum(width, 1.0), width)
    inside = clearance(ends, extremes) > 0
    beyond = xp.where(inside, xp.abs(data - middle), 0.0)
    reach = xp.where(bounded, xp.maximum(50.0, beyond + 10), xp.maximum(1e3 * width, 4 * beyond))
    # Nearer to an end that is not zero, a state's distance from it is lost to rounding.
    finite = xp.where(xp.isfinite(ends), ends, 0.0)
    nearest = to_line(ends, finite - SIDES[:, None] * 1e-11 * xp.abs(finite))
    reach = xp.where(finite != 0, xp.minimum(reach, xp.abs(nearest - middle)), reach)
    return Mesh.about(middle, width, middle - reach[0], middle + reach[1], WIDE_CELLS)


def survey(
    wide: Table,
    noise: Formulas | None,
    series: Series,
    stationary: Array,
    gaps: Float[Array, " 2"],
    limits: Float[Array, " 2"],
    depth: Array,
    nodes: Array,
    walls: Bool[Array, " 2"],
) -> tuple[Float[Array, " 2"], tuple[Array, Array, Array], Survey]:
    """The range outside which the state's log-probability falls by `depth`, and a lattice on it.

    The extreme observations say where the state was; a Brownian bridge over the longest gap says
    how far it strayed in between; and the drift limits both, through the speed measure. Only a
    first state with a flat law is free of that limit.

    Args:
        gaps: A typical time between observations, and the longest.
        limits: On the line, what is known already of the state at the observations.
    """
    mesh, edges = wide.mesh, np.arange(wide.mesh.cells + 1)
    (line, spacing), origin = mesh.line(edges), jnp.round(mesh.position(mesh.span[0]))
    x, volatility = wide.x[::2], wide.volatility[::2]
    lengths = jnp.nan_to_num(simpson(wide.dx / wide.volatility))
    u = accumulate(lengths, origin)
    speed = jnp.maximum(SpeedMeasure.of(wide, origin, 1e3).log_mass - jnp.log(spacing), -1e12)

    observation = None if noise is None else Additive(noise.built)
    signal, scale = locate(observation, series.values, series.inputs)
    # Axes: all rows or first rows, then the low side or the high.
    candidates = jnp.stack([series.mask, series.mask & series.first])[:, None]
    rows = jnp.where(candidates, SIDES[:, None] * signal + 4 * scale, -jnp.inf).argmax(axis=-1)
    y, centre, width, inputs = column(at_rows((series.values, signal, scale, series.inputs), rows))
    # Each edge stands for the cell inside it, so that narrow noise cannot slip between two.
    inner = jnp.stack([jnp.append(x[1:], x[-1]), jnp.append(x[0], x[:-1])])
    nearest = jnp.clip(centre, jnp.minimum(x, inner), jnp.maximum(x, inner))
    miss = jnp.abs(nearest - centre)
    seen = 0.0 if observation is None else observation.given(inputs).log_density(y, nearest)
    in_reach = miss <= miss.min(-1, keepdims=True) + _FURTHEST * width
    seen = jnp.where(in_reach, jnp.maximum(seen, -1e13), -1e14)
    flat = jnp.log(wide.dx[::2] / spacing)
    there = jnp.where(jnp.array([True, stationary])[:, None, None], speed, flat) + seen
    fall = (there.max(-1, keepdims=True) - there).min(0)

    def outermost(flags: Array) -> Array:
        return jnp.where(flags, SIDES[:, None] * edges, -np.inf).max(-1)

    anchors = outermost(fall <= depth * _SHARES[:, None, None])
    anchors = jnp.minimum(anchors, jnp.ceil(SIDES * mesh.position(limits)))
    anchors = jnp.abs(anchors).astype(int)[..., None]
    straying = jnp.maximum(2 * (u - u[anchors]) ** 2 / gaps[1], speed[anchors] - speed)
    reached = outermost(straying <= depth * (1 - _SHARES[:, None, None])).max(0)
    ends = jnp.clip(SIDES * (reached + 1), 0, mesh.cells).astype(int)

    distance = accumulate(lengths, ends[0])
    length, du = distance[ends[1]], wide.dx[::2] / volatility
    lattice = _lattice(mesh, distance, ends, nodes, walls)

    # Beside a wall, U and the speed measure are powers of the distance to it.
    pair = jnp.stack([ends, ends - SIDES.astype(int)])
    power, growth = (
        jnp.diff(a[pair], axis=0)[0] / jnp.abs(jnp.diff(line[pair], axis=0)[0])
        for a in (jnp.log(du / spacing), speed)
    )
    near = (du / spacing)[ends] < power * 8 * jnp.sqrt(gaps[0])
    near &= jnp.isfinite(wide.ends) & (power > LEAST_POWER) & (growth < 1.5 * STRONGEST * power)
    visited = (edges >= anchors[0, 0]) & (edges <= anchors[0, 1])
    least = jnp.min(volatility, where=visited, initial=np.inf)
    most = jnp.maximum(jnp.max(volatility, where=visited, initial=0.0) / _SELDOM, least)
    narrowest = jnp.min(scale, where=series.mask, initial=np.inf) / most
    widest = jnp.max(scale, where=series.mask, initial=0.0) / least
    root = jnp.sqrt(gaps[0])
    asked = Survey(length / root, length / narrowest, widest / root, near, series.count)
    return line[ends], lattice, asked


def table_mesh(extent: Float[Array, "members 2"], cells: int) -> Mesh:
    """Even cells over an extent, with the margins that differences need."""
    low, high = extent[:, 0], extent[:, 1]
    margin = (high - low) * MARGIN / (cells - 2 * MARGIN)
    return Mesh.between(low - margin, high + margin, cells)


def _lattice(
    mesh: Mesh, distance: Array, ends: Array, nodes: Array, walls: Array
) -> tuple[Array, Array, Array]:
    """Nodes, widths and spacing: even in U, but closing in on a wall doubly exponentially.

    There are always `MOST_NODES`, so that all sizes share this program. The rest mean nothing.
    """
    length = distance[ends[1]]

    def place(index: Array) -> Array:
        counts = jnp.stack([index, nodes - index])
        s = (counts - RAMP) / _RAMP_SCALE
        ramps = _RAMP_SCALE * jax.nn.softplus(s - jnp.exp(-s))
        low, high = jnp.where(walls[:, None], ramps, counts)
        return length * low / (low + high)

    index = jnp.minimum(np.arange(MOST_NODES), nodes - 1) + 0.5
    target, du = jax.jvp(place, (index,), (jnp.ones_like(index),))
    position, slope = invert(distance, target, ends)
    line, stretch = mesh.line(position)
    return line, jnp.abs(du * stretch / slope) + 1e-200, length / (nodes - RAMP * walls.sum())
