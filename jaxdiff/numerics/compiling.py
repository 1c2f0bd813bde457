"""Decorators that compile a function, and how many programs are kept loaded."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any

from .program import Program, kept, split
from .tracing import is_traced

Function = TypeVar("Function", bound=Callable)

# Each holds memory maps, of which Linux allows a process 65,530: see `benchmarks.speed first`.
MOST_LOADED = 256
_FEW = 3  # members that count as one fit, whose start has that many finalists
_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_threefry_partitionable")
_PREPARING = threading.RLock()
_program = functools.lru_cache(MOST_LOADED)(Program)


def compiled(function: Function, *, stored: bool = True) -> Function:
    """`jit`, with every argument that is not an array held static.

    Users' code must come with its fingerprint, as in `Formulas`, or else not be `stored` on disk.
    A call may say that it is `wide`, working on whole batches at once, and how much `work` it is.
    A `lazy` one may give promises of arrays, which only other programs and NumPy can read.
    """
    nested = eqx.filter_jit(lambda *args: function(*args))  # whatever signature it claims

    @functools.wraps(function)
    def call(*args: Any, wide: bool = False, work: float = 0.0, lazy: bool = False) -> Any:
        arrays, signature = split(args)
        if is_traced(args):
            return nested(*jax.tree.map(kept, args))
        settings = tuple([getattr(jax.config, name) for name in _SETTINGS])
        device = jax.default_device.value
        with _PREPARING:
            program = _program(function, signature, device, settings, stored, wide)
            program.prepare(work)
        return program.result.filled((program.promise if lazy else program)(arrays))

    return cast(Function, call)


def for_each(function: Callable, *, stored: bool = True) -> Callable:
    """A program mapped over the members of a batch: the leading axis of every array."""

    @functools.wraps(function)
    def each(*args: Any) -> Any:
        return _vectorised(function, args)

    program: Any = compiled(each, stored=stored)
    return lambda *args: program(*args, wide=len(split(args)[0][0]) > _FEW)


def for_active(function: Callable) -> Callable:
    """Like `for_each`, with two more arguments in front: `active` and `together`.

    Members run `together` at a time, and those that are not `active` may be skipped, which leaves
    zeros. A core is fastest on what fits its cache; an accelerator takes all members at once.
    """

    @functools.wraps(function)
    def each(active: Any, together: int, *args: Any) -> Any:
        size = np.gcd(together, len(active)) if jax.default_backend() == "cpu" else len(active)
        if size == len(active) and together == 0:
            return _vectorised(function, args)
        arrays, rest = eqx.partition(args, eqx.is_array)
        run = eqx.filter_jit(lambda arrays: _vectorised(function, eqx.combine(arrays, rest)))
        count = len(active) // size
        groups = jax.tree.map(lambda a: a.reshape(count, size, *a.shape[1:]), (active, arrays))
        shapes = eqx.filter_eval_shape(run, jax.tree.map(lambda a: a[0], groups[1]))
        shapes, fixed = eqx.partition(shapes, lambda a: isinstance(a, jax.ShapeDtypeStruct))

        def group(inputs: tuple) -> Any:
            # Under `vmap`, a condition on each member would run both branches for all.
            return jax.lax.cond(
                unvmap_any(inputs[0].any()),
                lambda: eqx.filter(run(inputs[1]), eqx.is_array),
                lambda: jax.tree.map(jnp.zeros_like, shapes),
            )

        if size == len(active):
            return eqx.combine(group((active, arrays)), fixed)
        results = jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2), jax.lax.map(group, groups))
        return eqx.combine(results, fixed)

    program: Any = compiled(each)

    def call(active: Any, together: int, *args: Any, work: float = 0.0, lazy: bool = False) -> Any:
        if len(active) > 1:
            return program(active, together, *args, wide=together > 1, work=np.inf, lazy=lazy)
        return program(active, isinstance(active, jax.core.Tracer) * 1, *args, work=work, lazy=lazy)

    return call


def _vectorised(function: Callable, args: tuple) -> Any:
    arrays, signature = split(args)
    if len(arrays[0]) > 1:
        return eqx.filter_vmap(function)(*args)
    outputs, result = split(function(*signature.filled(a[0] for a in arrays)))  # quicker to trace
    return result.filled(a[None] for a in outputs)
