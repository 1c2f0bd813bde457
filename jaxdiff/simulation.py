"""Paths of a diffusion, and noisy observations of them."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .formulas import Formulas
from .models import Diffusion
from .numerics.batching import require_memory
from .numerics.compiling import compiled
from .numerics.tracing import array_module, is_traced
from .observations import Noise
from .observations.additive import Additive
from .precision import require_x64
from .series.clock import Clock, as_times
from .series.dates import SECONDS, TEMPORAL, in_seconds, unit_name
from .status import Status

_STEP_WORK = 1000  # about the multiplications in a step
_MOST_SUBSTEPS = 4096  # in one step; a path that needs more has exploded or is stuck at an end


class Path(eqx.Module):
    """A simulated series.

    Attributes:
        t: The observation times.
        x: The state at those times.
        y: The observations: the state plus noise.
    """

    t: Float[Array, " n"]
    x: Float[Array, "*paths n"]
    y: Float[Array, "*paths n"]


def simulate(
    model: Diffusion,
    noise: Noise | None = None,
    *,
    key: PRNGKeyArray,
    n: int | None = None,
    dt: Any = None,
    times: Any = None,
    time_unit: str | None = None,
    x0: ArrayLike | None = None,
    paths: int | None = None,
) -> Path:
    """Simulate a diffusion and observe it with noise.

    Steps are exact where the model's transition law is known. Otherwise they are cut into
    adaptive sub-steps of weak order two, whose error stays far below the sampling error of a
    series of that length.

    Args:
        model: The diffusion, with its values.
        noise: The law of the measurement error, with its level; `None` for none.
        key: A JAX random key. Path `r` of several uses `jax.random.fold_in(key, r)`.
        n: The number of observations.
        dt: The time between them.
        times: The observation times, in place of `n` and `dt`.
        time_unit: The unit of the model's rates, if `dt` or `times` are durations or dates. Its
            default is that of `fit`.
        x0: The first state, or one for each path. By default, drawn from the stationary law.
        paths: The number of independent paths, which adds a leading axis to `x` and `y`.
    """
    t = observation_times(n, dt, times, time_unit)
    _check_arguments(model, noise, x0)
    start = None if x0 is None else array_module(x0).asarray(x0, dtype=float)
    if paths is not None and operator.index(paths) < 1:
        raise ValueError(f"paths = {paths}: ask for at least one.")
    if start is not None and start.shape not in {(), (paths,)}:
        raise ValueError(f"`x0` has shape {start.shape}. Give one state, or one for each path.")
    require_memory(paths or 1, 48 * len(t), "paths")
    work = _STEP_WORK * len(t) * (paths or 1)
    x, y, started = _observe_paths(*Formulas.pair(model, noise), t, start, key, paths, work=work)
    if not is_traced(started) and not np.all(started):
        _refuse_stationary_start(model)
    return Path(t, x, y)


def observation_times(n: int | None, dt: Any, times: Any, unit: str | None) -> Float[Array, " n"]:
    xp = array_module(dt, times)
    if times is None and n is not None and dt is not None:
        if operator.index(n) < 1:
            raise ValueError(f"n = {n}: ask for at least one observation.")
        clock = Clock.ticking(dt, None, strict=True)
        require_memory(n, 48, "observations")
        return xp.arange(n) * (
            clock.dt / SECONDS[unit_name(unit, clock.dt)] if clock.dated else clock.dt
        )
    if times is None or n is not None or dt is not None:
        raise ValueError("Give either `n` and `dt`, or `times`.")
    if np.ndim(times) == 1 and isinstance(times := as_times(times), TEMPORAL):
        seconds = in_seconds(times)[0]
        times = seconds / SECONDS[unit_name(unit, np.ptp(seconds) / max(len(seconds) - 1, 1))]
    times = xp.asarray(times, dtype=float)
    if times.ndim != 1 or times.size == 0:
        raise ValueError(f"`times` has shape {times.shape}. Give a list of one or more times.")
    if xp is np and not (np.isfinite(times).all() and (np.diff(times) >= 0).all()):
        raise ValueError(f"`times` is not finite and sorted. {Status.BAD_TIMES.advice}")
    return times


def check_simulable(model: Diffusion, noise: Noise | None, x0: ArrayLike | None) -> None:
    """Raise what `simulate` would, without simulating."""
    _check_arguments(model, noise, x0)
    if x0 is None and not _has_stationary_law(Formulas.of(model)):
        _refuse_stationary_start(model)


def _check_arguments(model: Diffusion, noise: Noise | None, x0: ArrayLike | None) -> None:
    require_x64()
    if not isinstance(model, Diffusion):
        raise TypeError(
            f"`model` is {model!r}. Simulating needs a Diffusion with its values, such as "
            "jd.CIR(rate=1.0, mean=1.0, sigma=0.5)."
        )
    if noise is not None and (not isinstance(noise, Noise) or noise.unknown):
        raise ValueError(
            f"`noise` is {noise!r}. Simulating needs a law with its values, such as "
            "jd.Gaussian(sd=0.1), or None."
        )
    inside = (
        True if x0 is None else model.support.contains(array_module(x0).asarray(x0, dtype=float))
    )
    if not is_traced(inside) and not np.all(inside):
        raise ValueError(
            f"x0 = {x0} is not inside the model's domain. Start within {model.domain}."
        )


def _refuse_stationary_start(model: Diffusion) -> NoReturn:
    raise ValueError(f"This {type(model).__name__} has no stationary law to start from: give x0.")


@compiled
def _has_stationary_law(model: Formulas) -> Array:
    return model.built.stationary().exists


def _paths(
    model: Formulas,
    noise: Formulas | None,
    t: Array,
    x0: Array | None,
    key: Array,
    paths: int | None,
) -> tuple[Array, Array, Array]:
    """The states, the observations, and whether there was a first state."""

    def path(start: Array | None, key: Array) -> tuple[Array, Array]:
        return observe(model, noise, jnp.diff(t), start, key)

    if paths is None:
        x, y = path(x0, key)
    else:
        starts = None if x0 is None else jnp.broadcast_to(x0, paths)
        x, y = jax.vmap(lambda r, start: path(start, jax.random.fold_in(key, r)))(
            jnp.arange(paths), starts
        )
    return x, y, ~jnp.isnan(x[..., 0])


_observe_paths: Callable = compiled(_paths)


def observe(
    formulas: Formulas,
    noise: Formulas | None,
    steps: Float[Array, " n-1"],
    x0: Float[Array, ""] | None,
    key: PRNGKeyArray,
    restarts: Float[Array, " n-1"] | None = None,
    inputs: Mapping[str, Array] | None = None,
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """States and their observations. Where `restarts` is not NaN, a new path begins there."""
    model, (start_key, path_key, noise_key) = formulas.built, jax.random.split(key, 3)
    x0 = model.stationary().sample(start_key) if x0 is None else x0
    exact = model.transition_law(x0, jnp.ones(())) is not None
    x = (_exact_path if exact else _substepped_path)(model, steps, x0, restarts, path_key)
    return x, x if noise is None else Additive(noise.built).given(inputs or {}).sample(noise_key, x)


def _restarted(x: Array, restart: Array | None) -> Array:
    return x if restart is None else jnp.where(jnp.isnan(restart), x, restart)


def _exact_path(
    model: Any, steps: Array, x0: Array, restarts: Array | None, key: PRNGKeyArray
) -> Array:
    def advance(x: Array, inputs: tuple) -> tuple[Array, Array]:
        dt, innovation, restart = inputs
        moved = model.transition_law(x, jnp.where(dt > 0, dt, 1.0)).advance(innovation)
        x = _restarted(jnp.where(dt > 0, moved, x), restart)
        return x, x

    innovations = model.transition_law(x0, jnp.ones(())).innovations(key, len(steps))
    return jnp.append(x0, jax.lax.scan(advance, x0, (steps, innovations, restarts))[1])


def _substepped_path(
    model: Diffusion, steps: Array, x0: Array, restarts: Array | None, key: PRNGKeyArray
) -> Array:
    """Run one stream of sub-steps, with its normals drawn in blocks, and keep those that land."""
    n = len(steps) + 1
    steps, block = jnp.append(steps, jnp.zeros(2)), int(np.clip(2 * n, 256, 2**18))
    # The bias falls as the square of this, and so keeps pace with the sampling error.
    tolerance = min(0.1, 0.6 / n**0.25)

    def substep(state: tuple[Array, ...], normal: Array) -> tuple[tuple[Array, ...], Any]:
        x, left, row = state
        x, left = _taylor_step(model, x, left, steps[row - 1] / _MOST_SUBSTEPS, tolerance, normal)
        landed = ~(left > 0) & (row < n)
        x = _restarted(
            x, None if restarts is None else jnp.where(landed, restarts[row - 1], np.nan)
        )
        state = (x, jnp.where(landed, steps[row], left), row + landed)
        return state, (jnp.where(landed, row, n), x)

    def run_block(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, path, count = carry
        normals = jax.random.normal(jax.random.fold_in(key, count), (block,))
        state, (rows, x) = jax.lax.scan(substep, state, normals)
        return state, path.at[rows].set(x, mode="drop"), count + 1

    start = ((x0, steps[0], jnp.array(1)), jnp.full(n, jnp.nan).at[0].set(x0), 0)
    return jax.lax.while_loop(
        lambda carry: (carry[0][2] < n) & jnp.isfinite(carry[0][0]), run_block, start
    )[1]


def _taylor_step(
    model: Diffusion, x: Array, left: Array, shortest: Array, tolerance: float, normal: Array
) -> tuple[Array, Array]:
    """One step of the simplified weak Taylor scheme of order two, and the time then left."""
    (b, b1, b2), (s, s1, s2) = _derivatives(model.drift_at, x), _derivatives(model.volatility_at, x)
    pace = jnp.abs(b1) + jnp.sqrt(jnp.abs(b * b2)) + jnp.cbrt((s * b2) ** 2)
    pace += s1**2 + jnp.abs(s * s2)
    support = model.support
    if not support.is_line:
        pace += (s / support.clearance(x)) ** 2
    h = left / jnp.maximum(jnp.ceil(left / jnp.maximum(tolerance / pace, shortest)), 1.0)
    dw = jnp.sqrt(h) * normal
    first_order = b * h + s * dw + s * s1 * (dw**2 - h) / 2
    second_order = (b1 * s + b * s1 + s**2 * s2 / 2) * dw * h + (b * b1 + s**2 * b2 / 2) * h**2
    moved = x + first_order + second_order / 2
    if not support.is_line:
        # Right beside a singular end even the shortest step is too long for the expansion. The
        # square of a normal with the right mean stays inside, with no push from reflecting it.
        clearance = support.clearance(x)
        inward = jnp.where(x - support.ends[0] <= support.ends[1] - x, 1.0, -1.0)
        mean = jnp.abs(clearance + inward * b * h)
        scatter = jnp.minimum(s**2 * h / (4 * clearance), mean)
        squared = (jnp.sqrt(mean - scatter) + jnp.sqrt(scatter) * normal) ** 2
        beside = (pace * h > 2 * tolerance) | ~support.contains(moved)
        moved = jnp.where(beside, x - inward * clearance + inward * squared, moved)
        moved = jnp.where(support.contains(moved) | jnp.isnan(moved), moved, x)
    return moved, left - h


def _derivatives(curve: Any, x: Array) -> tuple[Array, Array, Array]:
    def with_slope(point: Array) -> tuple[Array, Array]:
        return jax.jvp(curve, (point,), (jnp.ones_like(point),))

    (value, slope), (_, bend) = jax.jvp(with_slope, (x,), (jnp.ones_like(x),))
    return value, slope, bend
