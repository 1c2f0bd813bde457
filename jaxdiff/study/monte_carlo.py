"""Monte Carlo studies of estimators."""

import contextlib
import inspect
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from tqdm import tqdm

from ..estimation.method import Method
from ..estimation.parameters import NOISE_SD, ParameterSpace
from ..estimation.plan import Plan, make_plan
from ..estimation.screening import screen
from ..formulas import Formulas
from ..models import Diffusion
from ..numerics.batching import concatenate, gather, share_of, take
from ..observations import Noise
from ..series import Series, as_batch
from ..simulation import check_simulable, observation_times, observe
from .design import described
from .estimates import Estimates
from .replicating import Sampler, as_range, replicate
from .study import Study

_OPTIONS = inspect.signature(make_plan).parameters.keys() - {"series"}


def monte_carlo(
    model: Diffusion,
    noise: Noise | None = None,
    *,
    n: int,
    dt: Any,
    replications: int | range,
    key: PRNGKeyArray,
    methods: Mapping[str, Method | Mapping[str, Any] | Callable[..., Mapping[str, float]]],
    time_unit: str | None = None,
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
        dt: Its step, as a number or a duration.
        replications: A count, or a `range` for a part of a study to `Study.join` later.
        key: A JAX random key.
        methods: By name: a method; a dict of `fit`'s keywords (`model`, `noise`, `method`,
            `fixed`, `optimizer`, `cov`) and `truth`; or your own function from `(y, dt)` to a
            dict of estimates, which is called on NumPy arrays. A dict's `fixed` adds to the shared
            one, unless it is `None`.
        time_unit: The unit of the model's rates, if `dt` is a duration.
        x0: The first state. By default, drawn from the stationary law.
        truth: True values by name. Without them, only fits of the simulated model are scored.
        chunk: The number of replications compiled together. By default it suits the device.
        progress: Whether to show a progress bar.
        **fit_options: Keywords of `fit`, such as `fixed`, for every method.
    """
    members, t = as_range(replications), observation_times(n, dt, None, time_unit)
    check_simulable(model, noise, x0)
    if not isinstance(methods, Mapping) or not methods:
        raise ValueError('`methods` must name at least one, as in {"hermite": jd.Contrast()}.')
    _check_keywords("monte_carlo", fit_options)
    batch = as_batch(np.arange(float(n))[None], dt=dt, time_unit=time_unit)
    plans, functions, truths = {}, {}, {}
    design: dict[str, Any] = {}
    shared, truth = {"model": type(model), "noise": noise, **fit_options}, dict(truth or {})
    for name, entry in methods.items():
        if callable(entry) and not isinstance(entry, type):
            functions[name], truths[name], design[name] = entry, truth, entry
            continue
        own: dict[str, Any] = dict(entry) if isinstance(entry, Mapping) else {"method": entry}
        own_truth = own.pop("truth", {})
        _check_keywords(f"Method {name!r}", own)
        options = _merged(shared, own)
        plan = plans[name] = make_plan(series=batch, **options)[0]
        screen(plan.space, take(batch, 0))
        _check_truth(own_truth, _names(plan))
        truths[name] = _true_values(model, noise, plan.space) | truth | own_truth
        design[name] = options, plan.space.template
    known = [name for plan in plans.values() for name in _names(plan)]
    if not functions:
        _check_truth(truth, known)
    given = {"model": model, "noise": noise, "n": n, "dt": batch.dt, "x0": x0, "key": key}
    whole = *given.items(), ("methods", design), ("truth", truths)
    settings = {name: described(value) for name, value in whole}

    start = None if x0 is None else np.asarray(x0, dtype=float)
    draw = eqx.Partial(_draw, *Formulas.pair(model, noise), np.diff(t), start)
    sampler = Sampler(draw, take(batch, 0), key)
    parts: list[tuple] = []
    with contextlib.suppress(KeyboardInterrupt):
        for part in _run(sampler, plans, functions, share_of(members), chunk, progress):
            # What a function estimates is known once it has run.
            found = [Estimates.names_in(part[1][name]) for name in functions if not parts]
            if found and all(found):
                _check_truth(truth, known + [name for names in found for name in names])
            parts.append(part)
    parts = [part for process in gather(parts) for part in process]
    if not parts:
        raise KeyboardInterrupt("No replication had finished.")
    done, fits, seconds = concatenate(parts)
    for name in functions:
        fits[name] = Estimates.of(fits[name])
    return Study(
        fits={name: fits[name] for name in methods},
        truth=truths,
        replications=done,
        seconds=seconds,
        design=settings,
    )


def _check_keywords(whose: str, options: Mapping[str, Any]) -> None:
    if strangers := options.keys() - _OPTIONS:
        raise TypeError(f"{whose} got {sorted(strangers)}; a fit takes {sorted(_OPTIONS)}.")


def _check_truth(truth: Mapping[str, float], names: list[str]) -> None:
    if strangers := [name for name in truth if name not in names]:
        raise ValueError(f"`truth` names {strangers}, but only {names} are estimated or fixed.")


def _names(plan: Plan) -> list[str]:
    return [name for slot in plan.space.slots for name in slot.names]


def _merged(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A method's `fixed` adds to the shared one, as far as its model has those parameters."""
    options = shared | own
    if own.get("fixed") is not None and shared.get("fixed"):
        slots = ParameterSpace.of(options["model"], options["noise"], own["fixed"]).slots
        names = {slot.name for slot in slots} if "model" in own else shared["fixed"]
        kept = {name: value for name, value in shared["fixed"].items() if name in names}
        options["fixed"] = kept | dict(own["fixed"])
    return options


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
) -> Iterator[tuple[Any, ...]]:
    failed = 0
    pattern: Series = sampler.pattern
    chunks = replicate(sampler, plans, members, chunk, keep_data=bool(functions))
    silent = not progress or jax.process_index() > 0
    with tqdm(total=len(members), unit="rep", disable=silent) as bar:
        for done, fits, seconds, y in chunks:
            failed += sum(int((~fit.converged).sum()) for fit in fits.values())
            results: dict[str, Any] = OrderedDict(fits)
            for name, function in functions.items():
                began = time.perf_counter()
                results[name] = Estimates.outcomes(
                    function, np.asarray(y)[:, : pattern.length], float(pattern.dt)
                )
                seconds[name] = np.full(len(done), (time.perf_counter() - began) / len(done))
            yield done, results, OrderedDict(seconds)
            bar.set_postfix(failed=failed, refresh=False)
            bar.update(len(done))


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
