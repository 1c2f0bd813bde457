"""Monte Carlo studies of estimators."""

import contextlib
import inspect
import time
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from tqdm import tqdm

from ..estimation.method import Method
from ..estimation.parameters import NOISE_SD, ParameterSpace
from ..estimation.plan import Plan, make_plan
from ..estimation.screening import first_fault, raise_on_fault, series_faults
from ..formulas import Formulas
from ..models import Diffusion
from ..numerics.batching import concatenate, gather, share_of, take
from ..observations import Noise
from ..series import Series, as_batch
from ..simulation import check_simulable, observation_times, observe
from .estimates import Estimates
from .replicating import Sampler, as_range, replicate
from .study import Study

_OPTIONS = {*inspect.signature(make_plan).parameters, "truth"} - {"series"}


def monte_carlo(
    model: Diffusion,
    noise: Noise | None = None,
    *,
    n: int,
    dt: float,
    replications: int | range,
    key: PRNGKeyArray,
    methods: Mapping[str, Method | Mapping[str, Any] | Callable[..., Mapping[str, float]]],
    x0: float | None = None,
    truth: Mapping[str, float] | None = None,
    chunk: int | None = None,
    progress: bool = True,
    **fit_options: Any,
) -> Study:
    """Simulate many series, and fit each by every method.

    Replication `r` is `simulate(..., key=jax.random.fold_in(key, r))`, whatever the chunk size,
    devices or processes. After Ctrl-C, the study holds the replications that had finished.

    Args:
        model: The diffusion to simulate. By default its class is fitted, from automatic starts.
        noise: The noise to add. By default the fits know it.
        n: The length of each series.
        dt: Its step.
        replications: A count, or a `range` for a part of a study to `Study.join` later.
        key: A JAX random key.
        methods: By name: a method; a dict of `fit`'s keywords (`model`, `noise`, `method`,
            `fixed`, `optimizer`, `cov`) and `truth`; or your own function from `(y, dt)` to a
            dict of estimates, which is called on NumPy arrays.
        x0: The first state. By default, drawn from the stationary law.
        truth: True values by name. Without them, only fits of the simulated model are scored.
        chunk: The number of replications compiled together. By default it suits the device.
        progress: Whether to show a progress bar.
        **fit_options: Keywords of `fit`, such as `fixed`, for every method.
    """
    members, t = as_range(replications), observation_times(n, dt, None)
    check_simulable(model, noise, x0)
    if not isinstance(methods, Mapping) or not methods:
        raise ValueError('`methods` must name at least one, as in {"hermite": jd.Contrast()}.')
    batch = as_batch(np.arange(float(n))[None], dt=dt)
    plans, functions, truths = {}, {}, {}
    design: dict[str, Any] = {}
    for name, entry in methods.items():
        if callable(entry) and not isinstance(entry, type):
            functions[name], truths[name], design[name] = entry, dict(truth or {}), entry
            continue
        options = {"model": type(model), "noise": noise, **fit_options}
        options |= entry if isinstance(entry, Mapping) else {"method": entry}
        if strangers := options.keys() - _OPTIONS:
            raise TypeError(
                f"Method {name!r} got {sorted(strangers)}; it takes {sorted(_OPTIONS)}."
            )
        design[name] = dict(options)
        named = {**(truth or {}), **options.pop("truth", {})}
        plans[name] = make_plan(series=batch, **options)[0]
        raise_on_fault(first_fault(series_faults(plans[name].space, take(batch, 0))))
        truths[name] = _true_values(model, noise, plans[name].space) | named

    start = None if x0 is None else np.asarray(x0, dtype=float)
    draw = eqx.Partial(_draw, *Formulas.pair(model, noise), np.diff(t), start)
    sampler = Sampler(draw, take(batch, 0), key)
    parts = _run(sampler, plans, functions, share_of(members), chunk, progress)
    parts = [part for process in gather(parts) for part in process]
    if not parts:
        raise KeyboardInterrupt("No replication had finished.")
    done, fits, seconds = concatenate(parts)
    for name in functions:
        fits[name] = Estimates.of(fits[name])
    settings = {
        "model": model,
        "noise": noise,
        "n": n,
        "dt": float(dt),
        "x0": x0,
        "methods": design,
        "truth": truths,
    }
    return Study(
        fits={name: fits[name] for name in methods},
        truth=truths,
        replications=done,
        seconds=seconds,
        design=_described(settings | {"key": jax.random.key_data(key)}),
    )


def _draw(
    model: Formulas, noise: Formulas | None, steps: Array, x0: Array | None, key: Array
) -> Float[Array, " n"]:
    return observe(model, noise, steps, x0, key)[1]


def _run(
    sampler: Sampler,
    plans: dict[str, Plan],
    functions: dict[str, Any],
    members: range,
    chunk: int | None,
    progress: bool,
) -> list[tuple[Any, ...]]:
    parts, failed = [], 0
    pattern: Series = sampler.pattern
    chunks = replicate(sampler, plans, members, chunk, keep_data=bool(functions))
    silent = not progress or jax.process_index() > 0
    with (
        tqdm(total=len(members), unit="rep", disable=silent) as bar,
        contextlib.suppress(KeyboardInterrupt),
    ):
        for done, fits, seconds, y in chunks:
            failed += sum(int((~fit.converged).sum()) for fit in fits.values())
            results: dict[str, Any] = dict(fits)
            for name, function in functions.items():
                began = time.perf_counter()
                results[name] = Estimates.outcomes(
                    function, np.asarray(y)[:, : pattern.length], float(pattern.dt)
                )
                seconds[name] = np.full(len(done), (time.perf_counter() - began) / len(done))
            parts.append((done, results, seconds))
            bar.set_postfix(failed=failed, refresh=False)
            bar.update(len(done))
    return parts


def _true_values(model: Diffusion, noise: Noise | None, fitted: ParameterSpace) -> dict[str, float]:
    """The simulated values of the free parameters. A different model's mean something else."""
    if type(fitted.template[0]) is not type(model):
        return {}
    leaves = jax.tree.leaves((model, noise))
    known = {NOISE_SD: 0.0 if noise is None else float(noise.level)}
    same_law = type(fitted.template[1]) is type(noise)
    for slot in ParameterSpace.of(model, noise).slots:
        if same_law or not slot.name.startswith("noise."):
            known |= zip(slot.names, np.ravel(leaves[slot.leaf]).tolist(), strict=True)
    return {name: known[name] for name in fitted.names if name in known}


def _described(settings: dict[str, Any]) -> dict[str, str]:
    """Each setting as text, to compare studies that were run apart."""
    exact = jax.tree.map(lambda leaf: leaf.tolist() if eqx.is_array(leaf) else leaf, settings)
    return {name: eqx.tree_pformat(value) for name, value in exact.items()}
