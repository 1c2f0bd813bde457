"""Starting values for any model, in any units, from the pilot estimates.

Dimensional analysis of the user's own formulas gives each parameter's order of magnitude. The
best few guesses of that size are then fitted to binned estimates of the drift and volatility.
"""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..formulas import Formulas
from ..models import Diffusion
from ..models.domain import SIDES, Ends, clearance, clip, from_line
from ..numerics.batching import broadcast
from ..numerics.compiling import for_each
from ..numerics.linear import solve_positive
from ..numerics.optimise import Local, Loss, Mask, Vectors, minimise, padded
from ..numerics.record import Record
from ..numerics.special import exprel
from ..numerics.tracing import array_module, on_host
from .parameters import ParameterSpace, constrain, unconstrain
from .pilot import Pilot

Vector = Float[Array, " size"]

_GUESSES = 64
_FINALISTS = 3
_PULL = 0.25  # towards the guess, so that what the bins leave open stays of a sensible size
_ROUGH = 0.25  # a squared distance from the minimum, in standard errors, that will do for a start


class BinnedCurves(Record):
    """Binned estimates of the drift and the log-volatility, with their precisions.

    A bin's mean increment is the drift averaged over the states that its steps pass through.
    Two states stand for those: the mean, less and plus a standard deviation.
    """

    x: Float[Array, "2 bins"]
    target: Float[Array, "2 bins"]
    precision: Float[Array, "2 bins"]

    @classmethod
    def of(cls, pilot: Pilot, ends: Ends) -> Self:
        bins, noise = pilot.bins, pilot.noise_sd**2
        signal_share = jnp.maximum(1 - noise / pilot.spread**2, 0.05)
        start = pilot.centre + signal_share * (bins.level - pilot.centre)
        move, decay = bins.mean + bins.level - start, pilot.rate * bins.elapsed
        signal = bins.variance - noise * (1 + jnp.exp(-2 * decay) * signal_share)
        signal = jnp.maximum(signal, 0.1 * bins.variance)
        log_volatility = jnp.log(signal / (bins.elapsed * exprel(-2 * decay))) / 2
        target = jnp.stack([move / bins.elapsed, log_volatility])
        precision = jnp.sqrt(bins.count) * jnp.stack(
            [bins.elapsed / jnp.sqrt(bins.variance), np.sqrt(2) * signal / bins.variance]
        )

        # The share of its move that a relaxing state has made, on average over the step.
        progress = (1 / exprel(-decay) - 1) / decay
        # A move that is mostly error would pass for an outward drift: a linear model's stands in.
        trust = signal_share**2 * bins.count / (bins.count + 20)
        likely = trust * move + (1 - trust) * (start - pilot.centre) * jnp.expm1(-decay)
        mean = clip(ends, start + progress * likely, 0.01 * pilot.spread)
        sd = jnp.sqrt(progress * signal)
        x = mean + SIDES[:, None] * jnp.minimum(sd, clearance(ends, mean) / 2)
        return cls(x, target, precision)

    def residuals(self, model: Diffusion) -> Float[Array, " rows"]:
        sides = jnp.stack([model.drift_at(self.x), jnp.log(model.volatility_at(self.x))])
        return (((sides[:, 0] + sides[:, 1]) / 2 - self.target) * self.precision).ravel()


class Misfit(Loss):
    """The squared distance of a model's curves from the binned ones, for a batch."""

    space: ParameterSpace
    model: Formulas
    curves: BinnedCurves

    def residuals(self, z: Vectors) -> tuple[Array, Float[Array, "members rows p"], Array]:
        """The residuals, their slopes in `z`, and the ends of the domain."""
        own = ~self.space.is_noise
        values, slopes = constrain(self.space.ends, self.space.origin + self.space.scale * z)
        places = self.space.places * own
        model = self.model.replaced(places[own], values[:, own])
        residuals, jacobian, ends = on_host(_residuals(model, self.curves))
        return residuals, jacobian[..., places] * (own * slopes * self.space.scale)[:, None], ends

    def local(self, z: Vectors, active: Mask) -> Local:
        r, jacobian, _ = self.residuals(z)
        value = ((r**2).sum(1) + _PULL**2 * (z**2).sum(1)) / 2
        curvature = jacobian.mT @ jacobian + _PULL**2 * np.eye(z.shape[1])
        return value, (r[:, None] @ jacobian)[:, 0] + _PULL**2 * z, curvature

    def repeated(self) -> "Misfit":
        """A copy of each member for each finalist."""
        return jax.tree.map(lambda a: a.repeat(_FINALISTS, axis=0) if eqx.is_array(a) else a, self)

    def at(self, z: Vectors) -> tuple[Array, ...]:
        """`residuals`, by the program that the finalists have had compiled."""
        found = self.repeated().residuals(z.repeat(_FINALISTS, axis=0))
        return tuple(a[::_FINALISTS] for a in found)

    def quickened(self, z: Vectors) -> Vectors:
        """The change of `z` that multiplies the drift and the squared volatility alike, by e."""
        r, jacobian, _ = self.at(z)
        target, precision = self.curves.target[:, 0], self.curves.precision
        drift = r[:, : target.shape[1]] + target * precision[:, 0]
        change = array_module(r, target).concatenate([drift, precision[:, 1] / 2], axis=1)
        jacobian = padded(jacobian)
        normal = jacobian.mT @ jacobian + np.eye(jacobian.shape[-1])
        return on_host(_solve(normal, (change[:, None] @ jacobian)[:, 0]))[:, : z.shape[1]]


def started(
    misfit: Misfit,
    noise: Formulas | None,
    pilot: Pilot,
    active: Mask,
    estimate: Vectors | None = None,
) -> tuple[ParameterSpace, Vectors, Array]:
    """Put the space's origin at the start, and scale it to the data.

    Also gives the power of each parameter to take steps in, and the ends of the domain.
    """
    space, xp = misfit.space, array_module(misfit, noise, pilot, active)
    given = xp.concatenate([part.values for part in (misfit.model, noise) if part], axis=1)
    values, bounded = given[:, space.places], np.isfinite(space.ends)
    if estimate is None and not (space.has_start or space.is_noise.all()):
        values = xp.where(space.is_noise, values, _search(misfit, pilot, values, active))
    values = xp.where(space.is_level, pilot.noise_sd[:, None], values)
    raw = unconstrain(space.ends, values if estimate is None else estimate)
    if estimate is None and noise is not None and space.is_noise.any() and not space.is_level.any():
        free = np.isin(np.arange(given.shape[1]), space.places)[misfit.model.values.shape[1] :]
        known = broadcast((free, _ranges(space)[:, -len(free) :]), len(raw))
        raw += space.is_noise * on_host(_matching_shift(noise, *known, pilot.noise_sd))[:, None]
    space = space._replace(origin=raw)

    # A unit of z should change the law of one increment by about its own size.
    _, jacobian, ends = misfit._replace(space=space).at(0 * raw)
    scale = xp.sqrt(pilot.bins.count.sum(1)[:, None] / (jacobian**2).sum(1))
    scale = xp.where(xp.isfinite(scale) & (scale > 0), scale, xp.maximum(xp.abs(raw), 1.0))
    is_scalar = np.array(["[" not in name for name in space.names], bool)
    space = space._replace(scale=xp.where(~bounded.any(0) & is_scalar, scale, 1.0))
    # A likelihood is nearly quadratic in the drift's terms, and smooth in the noise's variance.
    in_drift_alone = ~space.is_noise & (jacobian[:, jacobian.shape[1] // 2 :] == 0).all(1)
    return space, 2.0 * space.is_level + (in_drift_alone & (bounded.sum(0) == 1)), ends


def _ranges(space: ParameterSpace) -> Float[np.ndarray, "2 size"]:
    return np.transpose([slot.range for slot in space.slots for _ in slot.names])


def _search(misfit: Misfit, pilot: Pilot, given: Vectors, active: Mask) -> Vectors:
    space = misfit.space
    size = misfit.model.values.shape[1]
    xp = array_module(misfit, pilot, active)
    is_scalar = np.array([slot.shape == () for slot in space.slots for _ in slot.names])
    shared = np.isin(np.arange(size), space.places), is_scalar[:size], _ranges(space)[:, :size]
    settings = broadcast(shared, len(given))
    scales = xp.stack([pilot.centre, pilot.spread, pilot.rate], axis=1)
    found = on_host(_finalists(misfit.model, *settings, scales, misfit.curves))
    guesses, sizes = (a.reshape(-1, size)[:, space.places * ~space.is_noise] for a in found)

    misfit, real = misfit.repeated(), ~np.isfinite(space.ends).any(0)
    origin = xp.where(space.is_noise, 0.0, unconstrain(space.ends, guesses))
    around = misfit.space._replace(origin=origin, scale=xp.where(real, sizes, 1.0))
    misfit = misfit._replace(space=around)
    minimum = minimise(misfit, xp.zeros_like(origin), active.repeat(_FINALISTS), tolerance=_ROUGH)
    losses, values = minimum.value.reshape(-1, _FINALISTS), around.values(minimum.z)
    # Equal fits (a symmetry of the model) go to the first, so that rounding does not decide.
    best = xp.argmax(losses <= losses.min(1, keepdims=True) + 1, axis=1)
    return values[best + _FINALISTS * np.arange(len(best))]


_solve = for_each(solve_positive)


@for_each
def _residuals(model: Formulas, curves: BinnedCurves) -> tuple[Array, Array, Array]:
    def twice(values: Vector) -> tuple[Array, Array]:
        return (curves.residuals(model.at(values)),) * 2

    jacobian = jax.jacfwd if len(model.values) < curves.target.size else jax.jacrev
    slopes, residuals = jacobian(twice, has_aux=True)(model.values)
    return residuals, slopes, jnp.asarray(model.built.support.ends)


@for_each
def _finalists(
    model: Formulas, free: Array, is_scalar: Array, ends: Array, scales: Array, curves: BinnedCurves
) -> tuple[Array, Array]:
    """The best of many guesses of the right dimension, and the size of each."""
    (centre, spread, rate), bounded = scales, jnp.isfinite(ends)
    generic = constrain(ends, np.random.default_rng(1).uniform(0.3, 0.7, len(free)))[0]
    generic = jnp.where(free, generic, model.values)
    length_power, time_power, is_location = _dimensions(model, generic, is_scalar)
    shape = 3, _GUESSES * _FINALISTS, len(free)
    jitter, coin, value = np.random.default_rng(0).standard_normal(shape)
    length = jnp.where(coin > 0, spread, jnp.hypot(centre, spread))
    sizes = jnp.exp(length_power * jnp.log(length) - time_power * jnp.log(rate))
    sizes = jnp.where(is_location, spread, sizes)
    logs = jitter + jnp.where(bounded.all(0), 0.0, jnp.log(sizes))
    guesses = constrain(ends, jnp.where(bounded.any(0), logs, sizes * value))[0]
    located = centre + spread * jitter / 2
    guesses = jnp.where(is_location & (clearance(ends, located) > 0), located, guesses)
    guesses = jnp.where(free, guesses, model.values)

    losses = (jax.vmap(lambda values: curves.residuals(model.at(values)))(guesses) ** 2).sum(1)
    groups = jnp.where(jnp.isnan(losses), jnp.inf, losses).reshape(-1, _FINALISTS)
    best = jnp.argmin(groups, axis=0) * _FINALISTS + np.arange(_FINALISTS)
    return guesses[best], sizes[best]


def _dimensions(
    model: Formulas, values: Vector, is_scalar: Bool[Array, " size"]
) -> tuple[Vector, Vector, Array]:
    """Each parameter's powers of length and time, and whether it moves with the origin of x.

    Stretching x or t, or shifting x, must be undone by a like change of the parameters, fixed ones
    too. To first order that is a linear system in the powers, solved here at generic values.
    """

    def curves(values: Array, shift: Array) -> tuple[Array, Array]:
        built = model.at(values)
        return (jnp.stack([built.drift_at(x + shift), built.volatility_at(x + shift)]),) * 2

    x = from_line(jnp.asarray(model.at(values).support.ends), np.linspace(0.1, 1.5, 8))[0]
    slopes = jax.jacfwd(lambda both: curves(both[:-1], both[-1]), has_aux=True)
    jacobian, value = slopes(jnp.append(values, 0.0))
    size, slope = jnp.abs(value).max(axis=1, keepdims=True) + 1e-100, jacobian[..., -1]
    columns = (jacobian[..., :-1] * values * is_scalar / size[..., None]).reshape(-1, len(values))
    changes = jnp.stack([value - x * slope, value * np.array([[-1.0], [-0.5]]), -slope]) / size
    normal = columns.T @ columns
    ridge = jnp.diag(1e-10 * jnp.diag(normal) + 1e-100)
    length, time, shift = solve_positive(normal + ridge, columns.T @ changes.reshape(3, -1).T).T
    length, time = (jnp.clip(jnp.nan_to_num(power), -6, 6) for power in (length, time))
    return length, time, jnp.abs(shift * values - 1) < 0.05


@for_each
def _matching_shift(noise: Formulas, free: Array, ends: Array, level: Array) -> Any:
    """How far to move the parameters of a law that has no `sd`, for its level to suit the data."""

    def misfit(shift: Array) -> Array:
        moved = constrain(ends, unconstrain(ends, noise.values) + shift)[0]
        ratio = noise.at(jnp.where(free, moved, noise.values)).level / level
        return jnp.abs(jnp.log(ratio)) + 0.01 * jnp.abs(shift)

    shifts = jnp.linspace(-50.0, 50.0, 201)
    return shifts[jnp.nanargmin(jax.vmap(misfit)(shifts))]
