"""The search for the highest of several maxima."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from ..numerics.driver import Minimum, Vector, differentiable, minimise
from ..numerics.linear import solve_positive
from ..numerics.secant import Descent
from ..numerics.tracing import frozen, select
from .criterion import NegativeLoglik
from .curvature import Probe, probed, stencil
from .initial import signal_share

_Outcome = tuple[Minimum, Probe | None]


def search(
    criterion: NegativeLoglik, start: Vector, optimizer: Any
) -> tuple[NegativeLoglik, Minimum]:
    """Maximise the likelihood; again from the other side if the noise level is in doubt.

    Short or weakly correlated series often have one maximum with quick dynamics and little
    noise, and another with slow dynamics and much noise.
    """
    still = frozen(criterion)
    start = _within_reach(still, frozen(start))

    def descend(start: Vector) -> _Outcome:
        if optimizer is None:
            return _descend_and_probe(still, start)
        return minimise(still, start, optimizer), None

    def attempt(kept: _Outcome, is_first: Array) -> tuple[_Outcome, None]:
        best = kept[0]
        again = jnp.where(_in_doubt(still, best), _opposite(still, best.z), jnp.nan)
        found, probe = descend(jnp.where(is_first, start, again))
        gain = still.count * (best.value - found.value)
        better = is_first | (gain > 1e-3) | (found.converged & ~best.converged & (gain > -1e-3))
        chosen, probe = select(better, (found, probe), kept)
        return (chosen._replace(steps=best.steps + found.steps), probe), None

    if still.is_sd.any():
        blank = Probe.blank(len(start), still.track.y.size) if optimizer is None else None
        nothing = Minimum.unknown(start), blank
        minimum, probe = jax.lax.scan(attempt, nothing, jnp.array([True, False]))[0]
    else:
        minimum, probe = descend(start)
    minimum = differentiable(criterion, minimum)
    probe = probe and _differentiable_probe((criterion, minimum.z), probe)
    return dataclasses.replace(criterion, probe=probe), minimum


def _descend_and_probe(criterion: NegativeLoglik, start: Vector) -> _Outcome:
    """One loop finds the minimum and then visits its stencil, so the filter is compiled once."""
    count, powers = criterion.count, criterion.powers

    def step(carry: tuple[Descent, Probe, Array]) -> tuple[Descent, Probe, Array]:
        descent, probe, visited = carry
        nearby = stencil(criterion, descent.minimum.z)[visited]
        scores, terms = criterion.scores(jnp.where(descent.unfinished, descent.trial, nearby))
        advanced = descent.advanced(criterion.local_from(scores, terms), count, powers)
        going = advanced.unfinished & ~criterion.outgrown(advanced.base.z)
        advanced = advanced._replace(unfinished=going)
        return (
            select(descent.unfinished, advanced, descent),
            probe.extended(scores, terms),
            visited + ~descent.unfinished,
        )

    def unfinished(carry: tuple[Descent, Probe, Array]) -> Array:
        descent, _, visited = carry
        return descent.unfinished | (jnp.isfinite(descent.base.value) & (visited <= len(start)))

    first = Descent.at(start), Probe.blank(len(start), criterion.track.y.size), jnp.array(0)
    descent, probe, _ = jax.lax.while_loop(unfinished, step, first)
    return descent.minimum, probe


@eqx.filter_custom_jvp
def _differentiable_probe(site: tuple[NegativeLoglik, Vector], probe: Probe) -> Probe:
    return probe


@_differentiable_probe.def_jvp
def _probe_again(primals: Any, tangents: Any) -> tuple[Probe, Probe]:
    return eqx.filter_jvp(probed, primals[0], tangents[0])


def _within_reach(criterion: NegativeLoglik, z: Vector) -> Vector:
    """Raise an unknown noise level until it can explain the observations outside the domain."""
    (model, errors), track = criterion.unpack(z), criterion.track
    if model.support.is_line or not criterion.is_sd.any():
        return z
    outside = -jnp.min(model.support.clearance(track.y), where=track.observed, initial=0.0)
    reach = jnp.abs(errors.reach(12.0)).min() * errors.sd(None)
    return z + criterion.is_sd * jnp.log(jnp.maximum(1.3 * outside / reach, 1.0))


def _ceiling(criterion: NegativeLoglik) -> Array:
    """The noise variance that would explain the whole of the increments."""
    track = criterion.track
    moved = track.moved
    return jnp.where(moved, (track.y - track.previous_y) ** 2, 0.0).sum() / (2 * moved.sum())


def _in_doubt(criterion: NegativeLoglik, best: Minimum) -> Bool[Array, ""]:
    """Whether few relaxation times, or few rows within one, tell the noise from the dynamics."""
    sketch, count = criterion.sketch, criterion.count
    decay = jnp.exp(-sketch.rate * jnp.mean(criterion.track.steps))
    # The autocorrelation at lag two, against its standard error.
    weak = (signal_share(sketch) * decay) ** 2 * jnp.sqrt(count) < 6
    doubtful = weak | (count < 300) | (criterion.noise_share(best.z) < 1e-3)
    # A quadrature that stalled the first search would stall a second.
    exact = criterion.layouts[criterion.method.rung].finer is None
    return jnp.where(best.converged, doubtful, exact | (count < 300))


def _opposite(criterion: NegativeLoglik, z: Vector) -> Vector:
    """A start with the other kind of noise level, and the model's clock changed to suit it."""
    ceiling, is_sd = _ceiling(criterion), criterion.is_sd
    share = (criterion.space.values(z) @ is_sd) ** 2 / ceiling
    target = jnp.where(share < 0.4, 0.8, 0.05)
    speed = jnp.log((1 - target) / jnp.clip(1 - share, 0.05, 1.0))
    sketch, model = criterion.sketch, criterion.unpack(z)[0]
    x = model.support.clip(sketch.bins.level, 0.01 * sketch.spread)

    def curves(z: Vector) -> Array:
        model = criterion.unpack(z)[0]
        return jnp.stack([model.drift_at(x), model.volatility_at(x) ** 2])

    # A faster clock multiplies the drift and the squared volatility alike.
    values = curves(z)
    sizes = jnp.abs(values).max(axis=1, keepdims=True) + 1e-100
    slopes = (jax.jacfwd(curves)(z) / sizes[..., None]).reshape(-1, len(z))
    normal = slopes.T @ slopes + 0.01 * jnp.eye(len(z))
    faster = solve_positive(normal, slopes.T @ (values / sizes).ravel())
    return z + speed * faster + is_sd * jnp.log(target / share) / 2
