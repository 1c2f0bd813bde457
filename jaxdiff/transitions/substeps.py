"""Short steps that simulate any diffusion, each with a measure of its own error.

The error is read from the formulas at states that the step might reach, so it sees a threshold
before the path crosses it. It does not depend on the step's random numbers, so refusing a step
biases nothing. For a drift of slope -k it is k h, and the bias is about its square.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..models import Diffusion
from ..models.domain import SIDES
from ..models.laws import square_root_law
from ..numerics.tracing import select
from .lamperti import LEAST_POWER

Scalar = Float[Array, ""]

_PROBES = np.array([-5.0, -2.0, 2.0, 5.0])  # in sds of the step; one in two million goes further
# The slopes at the state itself set the step where the formulas are smooth, so a probe need only
# keep it short of what they miss. `benchmarks.simulation_accuracy` finds no bias with these.
_LENIENCY = np.array([6.0, 2.0, 2.0, 6.0])
# The first two stand for the law of the state half-way through the step.
_WALL_PROBES = np.array([-(0.5**0.5), 0.5**0.5, 3.0])
_REACH = 6.0  # sds: a wall any nearer is allowed for
_LEAST_DIMENSION = 1e-3  # below zero a wall would absorb; at this it holds the state nearly as well


def innovations(model: Diffusion, key: PRNGKeyArray, count: int) -> Float[Array, "count draws"]:
    """A normal for each step; and where there may be a wall, two more and three exponentials."""
    if model.support.is_line:
        return jax.random.normal(key, (count, 1))
    normal, exponential = jax.random.split(key)
    draws = jax.random.normal(normal, (count, 3)), jax.random.exponential(exponential, (count, 3))
    return jnp.concatenate(draws, axis=1)


def substep(
    model: Diffusion, x: Scalar, h: Scalar, draws: Float[Array, " draws"], roughest: Scalar
) -> tuple[Scalar, Scalar]:
    """The state after `h`, and the error. A jump in σ never fades, so it counts for `roughest`."""
    support = model.support
    if support.is_line:
        return _platen(model, x, h, draws[0], roughest)
    wall = _Wall.beside(model, x)
    moved, error = jax.lax.cond(
        (wall.power > LEAST_POWER) & (wall.distance**2 < _REACH**2 * h),
        lambda: _bessel(model, wall, h, draws),
        lambda: _platen(model, x, h, draws[0], roughest),
    )
    # The other end must be out of reach.
    crossing = (model.volatility_at(x) / jnp.abs(support.ends - x).max()) ** 2 * h
    least = jnp.maximum(jnp.spacing(jnp.abs(wall.end)), 1e-200)
    return support.clip(moved, least), jnp.maximum(error, crossing)


def _platen(
    model: Diffusion, x: Scalar, h: Scalar, normal: Scalar, roughest: Scalar
) -> tuple[Scalar, Scalar]:
    """Platen's explicit scheme of weak order two (Kloeden and Platen 1992, section 15.1)."""
    support = model.support
    drift, pull = jax.jvp(model.drift_at, (x,), (jnp.ones(()),))
    volatility, slope = jax.jvp(model.volatility_at, (x,), (jnp.ones(()),))
    sd, centre = volatility * jnp.sqrt(h), x + drift * h
    points = centre + sd * jnp.append(jnp.append(_PROBES, SIDES), normal)
    points = support.clip(points, support.clearance(x) / 20)
    drifts, sds = model.drift_at(points) - drift, model.volatility_at(points) * jnp.sqrt(h) - sd
    low, high = sds[-3], sds[-2]
    correction = jnp.clip(drifts[-1] * h / 2, *SIDES * (sd + jnp.abs(drift * h)))
    moved = centre + correction + (sd + (high + low) / 4) * normal
    moved += (high - low) / 4 * (normal**2 - 1)

    lengths = (jnp.abs(drift * h) + sd * np.abs(_PROBES)) * _LENIENCY + 1e-300
    bend = jnp.nan_to_num(jnp.abs(drifts[:-3]) * h / lengths).max()
    stretch = jnp.nan_to_num((sds[:-3] / lengths) ** 2).max()
    smooth = jnp.nan_to_num(jnp.maximum(jnp.abs(pull), slope**2) * h, posinf=0.0)
    error = jnp.maximum(jnp.maximum(bend, smooth), jnp.minimum(4 * stretch, roughest))
    return jnp.where(support.contains(moved), moved, points[-1]), error


class _Wall(NamedTuple):
    """The nearer end of the domain, were σ a power of the `clearance` as it is at this state.

    The `distance` in the Lamperti transform then grows as the clearance to the `power`.
    """

    end: Scalar
    inward: Scalar
    clearance: Scalar
    power: Scalar
    distance: Scalar

    @classmethod
    def beside(cls, model: Diffusion, x: Scalar) -> Self:
        low, high = model.support.ends
        end, inward = select(x - low <= high - x, (low, jnp.ones(())), (high, -jnp.ones(())))
        volatility, change = jax.jvp(model.volatility_at, (x,), (x - end,))
        power, clearance = 1 - change / volatility, jnp.abs(x - end)
        return cls(end, inward, clearance, power, clearance / (power * volatility))

    def state(self, squared_distance: Array) -> Array:
        growth = jnp.log(squared_distance) / 2 - jnp.log(self.distance)
        return self.end + self.inward * self.clearance * jnp.exp(growth / self.power)


def _bessel(model: Diffusion, wall: _Wall, h: Scalar, draws: Array) -> tuple[Scalar, Scalar]:
    """The squared distance as a square-root process, whose drift is a line through the probes."""

    def local(square: Array) -> tuple[Array, Array]:
        """The Bessel dimension, which is the drift; and by what share σ misses its power law."""
        x = model.support.clip(wall.state(square), jnp.spacing(jnp.abs(wall.end)) + 1e-200)
        distance = jnp.sqrt(square)
        miss = model.volatility_at(x) * wall.power * distance / jnp.abs(x - wall.end) - 1
        return 1 + 2 * distance * wall.inward * model.unit_drift(x), miss

    spread = (local(wall.distance**2)[0] - 1) * h / 2
    squares = (wall.distance + _WALL_PROBES * jnp.sqrt(h)) ** 2 + spread
    squares = jnp.maximum(jnp.append(squares, 0.0), 1e-4 * h)
    drifts, misses = local(squares)
    middle, drift = squares[:2].mean(), drifts[:2].mean()
    slope = (drifts[2] - drift) / (squares[2] - middle)
    inflow = jnp.maximum(drift - slope * middle, _LEAST_DIMENSION)
    rate = (inflow - drift) / middle
    # Wilson and Hilferty's cube is a gamma variable to 0.3% once the shape is raised by two.
    shape = inflow / 2 + 2
    cube = jnp.maximum(1 - 1 / (9 * shape) + draws[2] / jnp.sqrt(9 * shape), 0.0) ** 3
    gamma = shape * cube * jnp.exp(-draws[3] / (shape - 2) - draws[4] / (shape - 1))
    law = square_root_law(rate, inflow, jnp.array(2.0), wall.distance**2, h)
    moved = wall.state(law.advance(jnp.stack([2 * gamma, 2 * draws[5], draws[0], draws[1]])))
    # What the line leaves unexplained counts less from further away, at the wall most of all.
    unexplained = jnp.abs(drifts - inflow + rate * squares)
    far = 1 + wall.distance / jnp.sqrt(h)
    errors = rate * h / 2, unexplained[0] / (2 * far), 2 * unexplained[3] / far**2, misses[2]
    return moved, jnp.nan_to_num(jnp.abs(jnp.stack(errors)), nan=1.0).max()
