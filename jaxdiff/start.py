"""Starting values for any model, in any units, from a sketch of the data.

Dimensional analysis of the user's own formulas gives each parameter's order of magnitude. The
best few guesses of that size are then fitted to binned estimates of the drift and volatility.
"""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .models import Diffusion
from .numerics.driver import Loss, Matrix, Vector, least_squares, minimise
from .numerics.linear import solve_positive
from .numerics.special import exprel
from .parameters import NOISE_SD, ParameterSpace
from .sketch import Sketch

_GUESSES = 64
_FINALISTS = 3
_PULL = 0.25  # towards the guess, so that what the bins leave open stays of a sensible size


class _Curves(eqx.Module):
    """Binned estimates of the drift and the log-volatility, with their precisions.

    A bin's mean increment is the drift averaged over the states that its steps pass through.
    Two states stand for those: the mean, less and plus a standard deviation.
    """

    x: Float[Array, "2 bins"]
    target: Float[Array, "2 bins"]
    precision: Float[Array, "2 bins"]

    def __init__(self, sketch: Sketch, model: Diffusion) -> None:
        bins, noise, support = sketch.bins, sketch.noise_sd**2, model.support
        signal_share = jnp.maximum(1 - noise / sketch.spread**2, 0.05)
        start = sketch.centre + signal_share * (bins.level - sketch.centre)
        move, decay = bins.mean + bins.level - start, sketch.rate * bins.elapsed
        signal = bins.variance - noise * (1 + jnp.exp(-2 * decay) * signal_share)
        signal = jnp.maximum(signal, 0.1 * bins.variance)
        log_volatility = jnp.log(signal / (bins.elapsed * exprel(-2 * decay))) / 2
        self.target = jnp.stack([move / bins.elapsed, log_volatility])
        self.precision = jnp.sqrt(bins.count) * jnp.stack(
            [bins.elapsed / jnp.sqrt(bins.variance), np.sqrt(2) * signal / bins.variance]
        )

        # The share of its move that a relaxing state has made, on average over the step.
        progress = (1 / exprel(-decay) - 1) / decay
        # A move that is mostly error would pass for an outward drift: a linear model's stands in.
        trust = signal_share**2 * bins.count / (bins.count + 20)
        likely = trust * move + (1 - trust) * (start - sketch.centre) * jnp.expm1(-decay)
        mean = support.clip(start + progress * likely, 0.01 * sketch.spread)
        sd = jnp.sqrt(progress * signal)
        self.x = mean + np.array([[-1.0], [1.0]]) * jnp.minimum(sd, support.clearance(mean) / 2)

    def residuals(self, model: Diffusion) -> Float[Array, " rows"]:
        sides = jnp.stack([model.drift_at(self.x), jnp.log(model.volatility_at(self.x))])
        return (((sides[:, 0] + sides[:, 1]) / 2 - self.target) * self.precision).ravel()


class _Misfit(Loss):
    count: Array
    space: ParameterSpace
    curves: _Curves

    def residuals(self, z: Vector) -> Float[Array, " rows"]:
        return jnp.append(self.curves.residuals(self.space.unpack(z)[0]), _PULL * z)

    def loss(self, z: Vector) -> Float[Array, ""]:
        return (self.residuals(z) ** 2).sum() / 2

    def local(self, z: Vector) -> tuple[Float[Array, ""], Vector, Matrix]:
        return least_squares(self.residuals, z)


def started(space: ParameterSpace, sketch: Sketch) -> ParameterSpace:
    """Put the space's origin at the start, and scale it to the data."""
    curves = _Curves(sketch, space.template[0])
    values = space.given
    if not (space.has_start or space.is_noise.all()):
        values = jnp.where(space.is_noise, values, _search(space, sketch, curves))
    values = jnp.where(np.array(space.names) == NOISE_SD, sketch.noise_sd, values)
    values = _matched_noise(space, values, sketch)
    space = dataclasses.replace(space, origin=space.coordinates(values))

    is_real = np.array(
        [
            span.is_real and "[" not in name
            for span, name in zip(space.ranges, space.names, strict=True)
        ]
    )
    if not is_real.any():
        return space
    # A unit of z should change the law of one increment by about its own size.
    slopes = jax.jacfwd(lambda z: curves.residuals(space.unpack(z)[0]))(0 * values)
    scale = jnp.sqrt(sketch.bins.count.sum() / (slopes**2).sum(0))
    scale = jnp.where(jnp.isfinite(scale) & (scale > 0), scale, jnp.maximum(jnp.abs(values), 1.0))
    return dataclasses.replace(space, scale=jnp.where(is_real, scale, 1.0))


def _matched_noise(space: ParameterSpace, values: Vector, sketch: Sketch) -> Vector:
    """Start the parameters of a noise law that has no `sd` where its level suits the data."""
    if NOISE_SD in space.names or not space.is_noise.any():
        return values

    def candidate(shift: Array) -> tuple[Array, Vector]:
        moved = space.values(space.coordinates(values) + shift * space.is_noise)
        noise = space.build(moved)[1]
        assert noise is not None
        return jnp.abs(jnp.log(noise.level / sketch.noise_sd)) + 0.01 * jnp.abs(shift), moved

    misfit, candidates = jax.vmap(candidate)(jnp.linspace(-50.0, 50.0, 201))
    return candidates[jnp.nanargmin(misfit)]


def _search(space: ParameterSpace, sketch: Sketch, curves: _Curves) -> Vector:
    guesses, sizes = _guesses(space, sketch)
    is_real = np.array([span.is_real for span in space.ranges])

    def misfit(values: Vector, size: Vector) -> _Misfit:
        scale = jnp.where(is_real, size, 1.0)
        around = dataclasses.replace(space, origin=space.coordinates(values), scale=scale)
        return _Misfit(jnp.array(1e-2), around, curves)  # a rough minimum will do

    def refined(values: Vector, size: Vector) -> tuple[Array, Vector]:
        loss = misfit(values, size)
        minimum = minimise(loss, zero)
        return minimum.value, loss.space.values(minimum.z)

    zero = jnp.zeros(len(is_real))
    losses = jax.vmap(lambda *guess: misfit(*guess).loss(zero))(guesses, sizes)
    groups = jnp.where(jnp.isnan(losses), jnp.inf, losses).reshape(-1, _FINALISTS)
    best = jnp.argmin(groups, axis=0) * _FINALISTS + np.arange(_FINALISTS)
    losses, values = jax.vmap(refined)(guesses[best], sizes[best])
    # Equal fits (a symmetry of the model) go to the first, so that rounding does not decide.
    return values[jnp.argmax(losses <= losses.min() + 1)]


def _guesses(space: ParameterSpace, sketch: Sketch) -> tuple[Array, Array]:
    """Guesses of the right dimension, and the size of each."""
    length_power, time_power, is_location = _dimensions(space)
    draws = np.random.default_rng(0).standard_normal((3, _GUESSES * _FINALISTS, len(space.names)))
    jitter, coin, value = draws
    length = jnp.where(coin > 0, sketch.spread, jnp.hypot(sketch.centre, sketch.spread))
    sizes = jnp.exp(length_power * jnp.log(length) - time_power * jnp.log(sketch.rate))
    sizes = jnp.where(is_location, sketch.spread, sizes)
    raw = jnp.where(
        np.array([span.is_real for span in space.ranges]),
        sizes * value,
        jitter
        + jnp.where(np.array([span.is_finite for span in space.ranges]), 0.0, jnp.log(sizes)),
    )
    located = jax.vmap(space.coordinates)(sketch.centre + sketch.spread * jitter / 2)
    raw = jnp.where(is_location & jnp.isfinite(located), located, raw)
    return jax.vmap(space.values)(raw), sizes


def _dimensions(space: ParameterSpace) -> tuple[Vector, Vector, Array]:
    """Each parameter's powers of length and time, and whether it moves with the origin of x.

    Stretching x or t, or shifting x, must be undone by a like change of the parameters. To
    first order that is a linear system in the powers, solved here at generic values.
    """
    generic = np.random.default_rng(1).uniform(0.3, 0.7, len(space.names))
    leaves, structure = jax.tree.flatten(space.unpack(jnp.asarray(generic))[0])
    # Fixed values carry dimensions too.
    slots = [s for s in space.slots if s.shape == () and not s.name.startswith("noise.")]
    values = jnp.array([leaves[slot.leaf] for slot in slots])

    def curves(values: Array, x: Array) -> Array:
        changed = dict(zip((slot.leaf for slot in slots), values, strict=True))
        model = jax.tree.unflatten(structure, [changed.get(i, v) for i, v in enumerate(leaves)])
        return jnp.stack([model.drift_at(x), model.volatility_at(x)])

    x = jax.tree.unflatten(structure, leaves).support.from_line(jnp.linspace(0.1, 1.5, 8))
    value, slope = jax.jvp(lambda x: curves(values, x), (x,), (jnp.ones_like(x),))
    size = jnp.abs(value).max(axis=1, keepdims=True) + 1e-100
    columns = (jax.jacfwd(curves)(values, x) * values / size[..., None]).reshape(-1, len(slots))
    changes = jnp.stack([value - x * slope, value * np.array([[-1.0], [-0.5]]), -slope]) / size
    normal = columns.T @ columns
    ridge = jnp.diag(1e-10 * jnp.diag(normal) + 1e-100)
    solution = solve_positive(normal + ridge, columns.T @ changes.reshape(3, -1).T)
    rows = {
        slot.name: row for slot, row in zip(slots, solution.at[:, 2].multiply(values), strict=True)
    }
    length, time, shift = jnp.stack([rows.get(name, jnp.zeros(3)) for name in space.names]).T
    length, time = (jnp.clip(jnp.nan_to_num(power), -6, 6) for power in (length, time))
    return length, time, jnp.abs(shift - 1) < 0.05
