"""Where the state is in each row, roughly: the windows that the moving nodes cover."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from ..numerics.special import exprel
from ..transitions.short_time import Table
from .kalman import Normal, Step, predictions, retrodictions
from .track import Errors, Track, column
from .window import Pair

_ZOOMS = 4
_MESH = np.linspace(0, 1, 25)
_SIDES = np.array([[-1.0], [1.0]])


class Guide(NamedTuple):
    """Normal laws of each row's Lamperti transform, given the rows before it and all the others.

    `state` is about the likeliest, given every row.
    """

    predicted: Normal
    cavity: Normal
    state: Float[Array, " time"]


def guide(table: Table, errors: Errors | None, track: Track, ends: Pair, *, passes: int) -> Guide:
    """An iterated Kalman smoother of one path, on the model linearised about its last pass."""
    sd = 0.0 if errors is None else errors.sd(track.y_sd)
    least_variance = 1e-12 * track.steps.max()

    def smooth(_: int, last: tuple[Array, Guide]) -> tuple[Array, Guide]:
        variance, x = last[0], last[1].state
        site = table.at(x)
        volatility = jnp.exp(site.log_volatility)
        precision = jnp.where(track.observed, 1 / (variance / volatility**2 + least_variance), 0.0)
        evidence = Normal(site.lamperti + (track.y - x) / volatility, precision)

        before = jax.tree.map(lambda values: jnp.append(values[0], values[:-1]), site)
        decay = jnp.clip(before.drift_slope * track.steps, -10.0, 0.0)
        move = before.drift * track.steps * exprel(decay)
        steps = Step(
            jnp.exp(decay),
            move - jnp.expm1(decay) * before.lamperti,
            track.steps * exprel(2 * jnp.maximum(decay, -2.0)) + least_variance,
        )
        predicted = predictions(steps, evidence, Normal(site.lamperti[0], jnp.zeros(())))
        cavity = predicted.times(retrodictions(steps, evidence))
        x = table.state(cavity.times(evidence).mean)
        if errors is None:
            x = jnp.where(track.observed, track.y, x)
        elif not errors.is_smooth:
            variance = _robust_variance(table, errors, track, cavity)
        return variance, Guide(predicted, cavity, x)

    x = jnp.clip(jnp.where(track.observed, track.y, track.previous_y), *ends)
    x = table.domain.clip(x, jnp.minimum(sd, jnp.ptp(ends) / 4))
    blank = Normal(x, x)
    start = jnp.broadcast_to(sd**2, x.shape), Guide(blank, blank, x)
    return jax.lax.fori_loop(0, passes, smooth, start)[1]


def _robust_variance(table: Table, errors: Errors, track: Track, cavity: Normal) -> Array:
    """The noise variance, raised for observations that the noise's tail explains best."""
    expected = table.state(cavity.mean)
    error, variance = track.y - expected, errors.sd(track.y_sd) ** 2
    spread = jnp.sqrt(jnp.exp(2 * table.at(expected).log_volatility) / cavity.precision + variance)
    odds = errors.log_density(error, track.y_sd) - norm.logpdf(error, 0.0, spread)
    return variance + jnp.where(jnp.abs(error) > 3 * spread, jax.nn.sigmoid(odds) * error**2, 0.0)


def span(table: Table, law: Normal, depth: float) -> Float[Array, "2 time"]:
    """The states between which the log-density of `law` is within `depth` of its peak."""
    return table.state(law.mean + _SIDES * np.sqrt(2 * depth) * law.sd)


def windows(
    table: Table, errors: Errors, track: Track, law: Normal, ends: Pair, depth: float
) -> Float[Array, "2 time"]:
    """Likewise for the product of `law` and the density of each row's observation."""
    sd = errors.sd(track.y_sd)

    def explaining(depth: float) -> Array:
        return jnp.clip(track.y - errors.reach(depth)[::-1, None] * sd, *ends)

    prior, seen = span(table, law, depth), explaining(depth)
    hull = jnp.stack([jnp.minimum(prior[0], seen[0]), jnp.maximum(prior[1], seen[1])])
    y, scale = track.y[:, None], jnp.broadcast_to(sd, track.y.shape)[:, None]

    def zoom(_: int, bracket: Array) -> Array:
        t = bracket[0][:, None] + (bracket[1] - bracket[0])[:, None] * _MESH
        x = jnp.clip(y + scale * jnp.sinh(t), *ends)
        distance = table.at(x).lamperti - law.mean[:, None]
        mass = errors.log_density(y - x, column(track.y_sd)) + jnp.abs(t)
        mass -= law.precision[:, None] * distance**2 / 2
        kept = mass >= mass.max(axis=1, keepdims=True) - depth
        cell = (bracket[1] - bracket[0]) * _MESH[1]
        low = jnp.where(kept, t, jnp.inf).min(axis=1) - cell
        high = jnp.where(kept, t, -jnp.inf).max(axis=1) + cell
        return jnp.clip(jnp.stack([low, high]), *bracket)

    bracket = jnp.arcsinh((jnp.clip(hull, *explaining(700.0)) - track.y) / sd)
    found = track.y + sd * jnp.sinh(jax.lax.fori_loop(0, _ZOOMS, zoom, bracket))
    return jnp.where(track.observed, found, prior)
