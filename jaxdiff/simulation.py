"""Paths of a diffusion, and noisy observations of them."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .formulas import Formulas
from .models import Diffusion
from .models.timescales import relaxation_time
from .numerics.batching import require_memory
from .numerics.compiling import compiled
from .numerics.tracing import array_module, is_traced, select
from .observations import Noise
from .observations.additive import Additive
from .precision import require_x64
from .series.clock import Clock, as_times
from .series.dates import SECONDS, TEMPORAL, in_seconds, unit_name
from .status import Status
from .transitions.substeps import innovations, substep

_STEP_WORK = 4000  # about the multiplications in a step
_MOST_SUBSTEPS = 2**24  # in one step, or some seconds: the path then counts as failed
_HUGE = 1e100  # a state or a drift beyond it has exploded
_FORGOTTEN = 10.0  # relaxation times, after which a correlation is 5e-5
_TAIL = 1e-4  # of the stationary law: a state further out may take longer to be forgotten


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
    series of that length. A path that explodes is an error; under `jax.jit`, it is infinite from
    there on, which `fit` refuses.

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
    x, y = _observe_paths(*Formulas.pair(model, noise), t, start, key, paths, work=work)
    if not is_traced(x) and (failed := np.argwhere(~np.isfinite(x))).size:
        if not (row := failed[:, -1].min()):
            _refuse_stationary_start(model)
        raise ValueError(
            f"A path explodes, or its formulas fail, before t = {np.asarray(t)[row]:g}. Check that "
            "the drift holds the state back, and that `domain` leaves out states where a formula "
            "is not finite; or simulate a shorter time."
        )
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
) -> tuple[Array, Array]:
    def path(start: Array | None, key: Array) -> tuple[Array, Array]:
        return observe(model, noise, jnp.diff(t), start, key)

    if paths is None:
        return path(x0, key)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(paths))
    return jax.vmap(path)(None if x0 is None else jnp.broadcast_to(x0, paths), keys)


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
    if model.has_closed_form:
        x0 = model.stationary().sample(start_key) if x0 is None else x0
        x = _exact_path(model, steps, x0, restarts, path_key)
    else:
        x = _substepped_path(model, steps, x0, restarts, start_key, path_key)
    x = jnp.where(jnp.isnan(x), np.inf, x)  # NaN would pass for a missing value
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

    draws = model.transition_law(x0, jnp.ones(())).innovations(key, len(steps))
    return jnp.append(x0, jax.lax.scan(advance, x0, (steps, draws, restarts))[1])


class _Walk(NamedTuple):
    """A path on its way to a `row`, with the time `left`, and a sub-step `h` to try next."""

    x: Array
    row: Array
    left: Array
    h: Array
    tries: Array


def _substepped_path(
    model: Diffusion, steps: Array, x0: Any, restarts: Any, fresh_key: Array, key: Array
) -> Array:
    """Run one stream of sub-steps, with its draws made in blocks, and keep those that land."""
    n, law = len(steps) + 1, model.stationary()
    steps, block = jnp.append(steps, jnp.zeros(2)), int(np.clip(2 * n, 64, 4096))
    longest = steps.max()
    # The bias falls as the square of this, and so keeps pace with the sampling error.
    tolerance = min(0.1, 0.6 / n**0.25)
    memory = relaxation_time((law.table,), iterations=4)
    # At a jump in σ the bias falls only as the root of the sub-step: to 2% of the jump, at this.
    finest = 4e-4 * jnp.fmin(memory, steps.sum())
    levels = jnp.append(jax.random.uniform(fresh_key, (n,)), np.array([_TAIL, 1 - _TAIL]))
    fresh = law.quantile(levels)
    x0, low, high = fresh[0] if x0 is None else x0, fresh[-2], fresh[-1]

    def advance(walk: _Walk, draws: Array) -> tuple[_Walk, Any]:
        x, row, left, proposed, tries = walk
        h = left / jnp.ceil(left / proposed)
        roughest = tolerance * h / jnp.minimum(steps[row - 1] / 100, finest)
        moved, error = substep(model, x, h, draws, roughest)
        going, forgets = left > 0, (left > _FORGOTTEN * memory) & (low < x) & (x < high)
        suited = jnp.fmin(jnp.maximum(0.8 * tolerance * h / error, h / 10), 2 * proposed)
        proposed = jnp.where(going, suited, proposed)
        x, left = select(going & ~(error > tolerance), (moved, left - h), (x, left))
        x, left = select(forgets, (fresh[row], jnp.zeros(())), (x, left))
        sound = (jnp.abs(x) + jnp.abs(model.drift_at(x)) < _HUGE) & (tries < _MOST_SUBSTEPS)
        x, landed = jnp.where(sound, x, np.nan), ~(left > 0) & (row < n)
        if restarts is not None:
            x = _restarted(x, jnp.where(landed, restarts[row - 1], np.nan))
        left, proposed = jnp.where(landed, steps[row], left), jnp.minimum(proposed, longest)
        walk = _Walk(x, row + landed, left, proposed, ~landed * (tries + 1))
        return walk, (jnp.where(landed, row, n), x)

    def run_block(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        walk, path, count = carry
        draws = innovations(model, jax.random.fold_in(key, count), block)
        walk, (rows, x) = jax.lax.scan(advance, walk, draws)
        return walk, path.at[rows].set(x, mode="drop"), count + 1

    # From a short first sub-step, so that no feature of the formulas is stepped over unseen.
    walk = _Walk(x0, jnp.array(1), steps[0], 1e-3 * jnp.fmin(longest, memory), jnp.array(0))
    start = walk, jnp.full(n, jnp.nan).at[0].set(x0), 0
    return jax.lax.while_loop(lambda c: (c[0].row < n) & jnp.isfinite(c[0].x), run_block, start)[1]
