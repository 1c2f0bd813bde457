"""A quadrature rule over each row's window."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.polynomial import hermite_e

from ..models.domain import SIDES, from_line
from ..numerics.interpolation import differentiate, interpolate_linearly
from ..numerics.quadrature import legendre_rule
from ..numerics.special import exprel
from ..numerics.tracing import frozen, select
from ..observations.base import Observation
from ..transitions.lamperti import Lamperti, Walls
from .smoother import Windows

_PEAK = 2.0  # noise sds from the observation, beyond which a panel's nodes spread out geometrically
_FADED = 8.0  # a fall of the noise's log-density, from its peak, that marks its tail
_TOUCHING = 0.15  # a window that starts within this share of its width from a wall runs up to it


class Nodes(NamedTuple):
    """Each row's increasing nodes on the line coordinate, with their widths there.

    Attributes:
        ends: Of the window that they cover.
        tied: Whether an end moves with the noise level.
        spacing: Their spacing in U, where the state is likely to be.
    """

    line: Float[Array, "rows nodes"]
    widths: Float[Array, "rows nodes"]
    ends: Float[Array, "rows 2"]
    tied: Bool[Array, "rows 2"]
    spacing: Float[Array, " rows"]

    def following(
        self, observation: Observation, y: Float[Array, "rows 1"], support: Array
    ) -> tuple[Array, Array]:
        """`line` and `widths`, with their derivatives if tied ends move with the noise.

        Its level may then go smoothly to zero. Near a boundary, though, an end would sweep along
        the line and magnify the rule's error, so one in the noise's tail stays where it is.
        """
        (centre, scale), (x, slope) = observation.locate(y), from_line(support, self.ends)
        x, slope, length = frozen((x, slope, self.ends[:, 1:] - self.ends[:, :1]))
        inside = centre + 0.99 * (x - centre)
        fall = observation.log_density(y, centre) - observation.log_density(y, inside)
        tied = self.tied & ((jnp.abs(x - centre) < slope * length) | (fall < _FADED))
        moved = centre + scale * frozen((x - centre) / scale)
        moved = jnp.where(tied, (moved - frozen(moved)) / jnp.where(tied, slope, 1.0), 0.0)
        growth = (moved[:, 1:] - moved[:, :1]) / length
        line = self.line + moved[:, :1] + growth * (self.line - self.ends[:, :1])
        return line, self.widths * (1 + growth)


def rule(
    lamperti: Lamperti, walls: Walls, windows: Windows, smooth: Array, size: int, depth: Any
) -> Nodes:
    """Gauss–Hermite nodes where the integrand is `smooth` and fades at both ends; else two panels.

    Both are laid out in a Box–Cox transform of the line that is about the Lamperti transform.
    """
    edges, mesh, extent = lamperti.edges, lamperti.table.mesh, lamperti.extent

    def at(values: Array, line: Array) -> Array:
        return interpolate_linearly(values, mesh.position(line))

    ends, sliver = windows.ends, 1e-12 * jnp.ptp(extent)
    inner = jnp.clip(windows.mean, *(extent - SIDES * sliver))[:, None]
    ends = SIDES * jnp.maximum(SIDES * ends, SIDES * inner + sliver)
    powers = at(differentiate(edges.log_pace) / differentiate(edges.line), windows.mean)
    powers = jnp.clip(powers, *(SIDES[:, None] * 20 / jnp.ptp(ends, axis=1)))[:, None] * np.ones(2)
    u, touching = at(edges.u, ends), jnp.zeros(ends.shape, bool)
    for side, wall in zip(np.flatnonzero(walls), lamperti.walls, strict=True):
        near = jnp.abs(u[:, side] - at(edges.u, extent[side])) < _TOUCHING * jnp.ptp(u, axis=1)
        near &= (wall.exists > 0) & ~windows.tied[:, side]
        # The speed measure is a power of the distance. In this coordinate it is a whole power.
        dimension = 2 * wall.push + 1
        power = -SIDES[side] * wall.power * dimension / jnp.ceil(dimension - 1e-3)
        touching = touching.at[:, side].set(near)
        powers = powers.at[:, side].set(jnp.where(near, power, powers[:, side]))
    ends = jnp.where(touching, extent, ends)
    room = SIDES * (extent - ends) > 1e-3 * jnp.ptp(ends, axis=1, keepdims=True)
    fades = ~touching.any(1) & room.all(1)

    centre = _to_chart(ends - windows.mean[:, None], powers).mean(1)
    middle = _from_chart(centre, powers.mean(1)) + windows.mean
    middle = jnp.where(touching.any(1) & ~jnp.isfinite(middle), ends.mean(1), middle)
    straddles = SIDES * (ends - windows.peak[:, None]) > 1e-6 * windows.scale[:, None]
    kinked = ~smooth & straddles.all(1)
    split = jnp.where(kinked, windows.peak, jnp.clip(middle, ends[:, 0], ends[:, 1]))[:, None]
    reach = _to_chart(ends - split, powers)

    half, (normal, weights) = legendre_rule(size // 2), hermite_e.hermegauss(size)
    scale = jnp.where(kinked, _PEAK * windows.scale, 1e3 * jnp.ptp(reach, axis=1))[:, None, None]
    stretch = jnp.arcsinh(reach[..., None] / scale)
    angle = stretch * np.stack([1 - half.nodes, 1 + half.nodes]) / 2
    panels = scale * jnp.sinh(angle), scale * jnp.cosh(angle) * jnp.abs(stretch) * half.weights / 2
    sd = jnp.abs(reach[..., None]) / jnp.maximum(jnp.sqrt(2 * depth), normal[-1])
    plain = sd * normal.reshape(2, -1), sd * (weights * np.exp(normal**2 / 2)).reshape(2, -1)
    chart, widths = select(smooth & fades, plain, panels)

    line = (split[..., None] + _from_chart(chart, powers[..., None])).reshape(-1, size)
    widths = (widths / (1 + powers[..., None] * chart)).reshape(-1, size) + 1e-200
    du = widths * jnp.exp(at(edges.log_pace, line))
    z = (at(edges.u, line) - at(edges.u, windows.mean)[:, None]) / jnp.ptp(u, axis=1, keepdims=True)
    masses = jax.nn.softmax(jnp.log(du) - 4 * depth * jnp.nan_to_num(z) ** 2)
    return Nodes(line, widths, ends, windows.tied & ~touching, jnp.sqrt((masses * du**2).sum(1)))


def _to_chart(offset: Array, power: Array) -> Array:
    return offset * exprel(power * offset)


def _from_chart(chart: Array, power: Array) -> Array:
    product = power * chart
    return chart * jnp.where(jnp.abs(product) < 1e-12, 1.0, jnp.log1p(product) / product)
