"""The one place that says how programs are compiled, and for how long they are kept.

Unoptimised code compiles in a third of the time and runs five times as slowly. So a small program
starts that way, and is optimised once it has run for as long as it took to compile.
"""

import contextlib
import functools
import itertools
import math
import pickle
import re
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any
from jax.experimental import serialize_executable

from . import cache
from .tracing import Captured

Function = TypeVar("Function", bound=Callable)

# These programs are hundreds of small loops, which XLA's defaults compile slowly for no gain.
_OPTIONS: dict[str, Any] = {
    "xla_llvm_disable_expensive_passes": True,
    "xla_backend_optimization_level": 2,
}
if jax.__version_info__ < (0, 11):
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False  # twice as fast, to compile and to run
# Only a batch repays XLA's ways with sums on the CPU: three loops for each, or a library call.
_OPTIONS_FOR_ONE = _OPTIONS | {
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
_HASTY = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
# Numbers in its arguments, or multiplications in a call, beyond which haste does not pay.
_LARGE, _HEAVY = 2**17, 2e7
# Each holds memory maps, of which Linux allows a process 65,530: see `benchmarks.speed classes`.
MOST_LOADED = 192
_FEW = 3  # members that count as one fit, whose start has that many finalists
_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_threefry_partitionable")
_ARRAYS = (np.ndarray, np.generic, jax.Array)
_COMPILING = threading.RLock()


class _Signature(NamedTuple):
    """A call's arguments, with each array's shape and type in its place."""

    structure: Any
    leaves: tuple[Hashable, ...]
    is_array: tuple[bool, ...]

    def filled(self, arrays: Any) -> Any:
        arrays = iter(arrays)
        pairs = zip(self.leaves, self.is_array, strict=True)
        return self.structure.unflatten(next(arrays) if held else leaf for leaf, held in pairs)


def _split(tree: Any) -> tuple[list[Any], _Signature]:
    leaves, structure = jax.tree.flatten(tree)
    is_array = tuple([isinstance(leaf, _ARRAYS) for leaf in leaves])
    pairs = list(zip(leaves, is_array, strict=True))
    described = tuple([(leaf.shape, leaf.dtype) if held else leaf for leaf, held in pairs])
    return [leaf for leaf, held in pairs if held], _Signature(structure, described, is_array)


def compiled(function: Function, *, stored: bool = True) -> Function:
    """`jit`, with every argument that is not an array held static.

    Users' code must come with its fingerprint, as in `Formulas`, or else not be `stored` on disk.
    A call may say that it is `wide`, working on whole batches at once, and how much `work` it is.
    """
    nested = eqx.filter_jit(lambda *args: function(*args))  # whatever signature it claims

    @functools.wraps(function)
    def call(*args: Any, wide: bool = False, work: float = 0.0) -> Any:
        arrays, signature = _split(args)
        if any(
            isinstance(leaf, (jax.core.Tracer, Captured)) for leaf in (*arrays, *signature.leaves)
        ):
            return nested(*args)
        settings = tuple([getattr(jax.config, name) for name in _SETTINGS])
        with _COMPILING:
            program = _program(
                function, signature, jax.config.jax_default_device, settings, stored, wide
            )
            program.prepare(work)
        return program(arrays)

    return cast(Function, call)


class _Program:
    """`patience` is how many more seconds it may run unoptimised, or `None` once it is optimised."""

    def __init__(
        self,
        function: Callable,
        signature: _Signature,
        device: Any,
        settings: tuple,
        stored: bool,
        wide: bool,
    ) -> None:
        self.function, self.signature, self.wide = function, signature, wide
        self.device = (
            device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]
        )
        self.shapes: list[Any] = [leaf for leaf, held in zip(*signature[1:], strict=True) if held]
        self.is_large = (
            wide
            or self.device.platform != "cpu"
            or sum(math.prod(shape) for shape, _ in self.shapes) > _LARGE
        )
        self.executable: Any = None
        self.patience: float | None = None
        place = (
            self.device.client.platform_version,
            self.device.device_kind,
            self.device.id,
            jax.process_count(),
        )
        key = repr((function.__module__, function.__qualname__, signature, place, settings, wide))
        self.key = re.sub(r" at 0x\w+", "", key) if stored else None
        if self.key and (content := cache.read(self.key)):
            with contextlib.suppress(Exception):  # whatever is wrong with it, compiling mends it
                parts, skeleton, self.patience = pickle.loads(content)
                self.result = _split(skeleton)[1]
                load = serialize_executable.deserialize_and_load
                self.executable = load(
                    *parts, backend=self.device.client, execution_devices=[self.device]
                )

    def prepare(self, work: float) -> None:
        heavy = self.is_large or work > _HEAVY
        if self.executable is None:
            self._compile(optimised=heavy)
        elif self.patience is not None and (heavy or self.patience < 0):
            self._compile(optimised=True)

    def __call__(self, arrays: list[Any]) -> Any:
        began, outputs = time.perf_counter(), self.executable(*arrays)
        if (patience := self.patience) is not None:
            jax.block_until_ready(outputs)
            self.patience = self.patience and patience - (time.perf_counter() - began)
        return self.result.filled(outputs)

    def _compile(self, optimised: bool) -> None:
        def flat(*arrays: Any) -> list[Any]:
            outputs, self.result = _split(self.function(*self.signature.filled(arrays)))
            return outputs

        flat.__name__, began = self.function.__name__, time.perf_counter()
        there = jax.sharding.SingleDeviceSharding(self.device)
        lowered = jax.jit(flat).lower(
            *(jax.ShapeDtypeStruct(*shape, sharding=there) for shape in self.shapes)
        )
        self.executable = lowered.compile(
            (_OPTIONS if self.wide else _OPTIONS_FOR_ONE) | ({} if optimised else _HASTY)
        )
        self.patience = None if optimised else time.perf_counter() - began
        if self.key:
            with contextlib.suppress(
                Exception
            ):  # a model that calls back to Python has no such form
                parts = serialize_executable.serialize(self.executable)
                skeleton = self.result.filled(itertools.repeat(np.zeros(0)))
                cache.write(self.key, pickle.dumps((parts, skeleton, self.patience)))


_program = functools.lru_cache(MOST_LOADED)(_Program)


def for_each(function: Callable, *, stored: bool = True) -> Callable:
    """A program mapped over the members of a batch: the leading axis of every array."""

    @functools.wraps(function)
    def each(*args: Any) -> Any:
        return _vectorised(function, args)

    program = compiled(each, stored=stored)
    return lambda *args: program(*args, wide=len(_split(args)[0][0]) > _FEW)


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
        groups = jax.tree.map(lambda a: a.reshape(len(a) // size, size, *a.shape[1:]), (active, arrays))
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
        results = jax.lax.map(group, groups)
        return eqx.combine(jax.tree.map(lambda a: a.reshape(len(active), *a.shape[2:]), results), fixed)

    program: Any = compiled(each)

    def call(active: Any, together: int, *args: Any, work: float = 0.0) -> Any:
        if len(active) > 1:
            return program(active, together, *args, wide=together > 1, work=np.inf)
        return program(active, isinstance(active, jax.core.Tracer) * 1, *args, work=work)

    return call


def _vectorised(function: Callable, args: tuple) -> Any:
    arrays, signature = _split(args)
    if len(arrays[0]) > 1:
        return eqx.filter_vmap(function)(*args)
    outputs, result = _split(function(*signature.filled(a[0] for a in arrays)))  # quicker to trace
    return result.filled(a[None] for a in outputs)
