"""One compiled program: how it is compiled, stored and improved.

Unoptimised code compiles in a third of the time and runs five times as slowly. So a small program
starts that way, and those that run most are optimised in the background, one at a time.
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
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import serialize_executable

from . import cache

# These programs are hundreds of small loops, which XLA's defaults compile slowly for no gain.
_OPTIONS: dict[str, Any] = {
    "xla_llvm_disable_expensive_passes": True,
    "xla_backend_optimization_level": 2,
}
if jax.__version_info__ < (0, 11):
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False  # twice as fast, to compile and to run
# Only a batch repays XLA's ways with sums on the CPU: three loops for each, or a library call.
_FOR_ONE = {
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
_HASTY = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
# Numbers in its arguments, or multiplications in a call, beyond which haste does not pay.
_LARGE, _HEAVY = 2**20, 2e7
# A process that ends must wait for the optimiser, so a short script is spared it: it begins after
# so many seconds of unoptimised running, on programs that have run for a share of their `effort`.
_GRACE, _PATIENCE = 3.0, 0.5

_COMPILERS = ThreadPoolExecutor(2)  # XLA releases Python's lock, so tracing goes on meanwhile
_OPTIMISING = threading.Lock()
_WAITING: list["Program"] = []


class Promised:
    """An array that a program will give once it has been compiled."""

    def __init__(self, form: tuple[tuple[int, ...], Any], fetch: Callable[..., Any]) -> None:
        (self.shape, self.dtype), self.fetch = form, fetch

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return np.asarray(self.fetch())


def kept(leaf: Any) -> Any:
    return leaf.fetch() if type(leaf) is Promised else leaf


class Signature(NamedTuple):
    """A call's arguments, with each array's shape and type in its place."""

    structure: Any
    leaves: tuple[Hashable, ...]
    is_array: tuple[bool, ...]

    @property
    def shapes(self) -> list[Any]:
        return list(itertools.compress(self.leaves, self.is_array))

    def filled(self, arrays: Any) -> Any:
        arrays = iter(arrays)
        pairs = zip(self.leaves, self.is_array, strict=True)
        return self.structure.unflatten([next(arrays) if held else leaf for leaf, held in pairs])


def split(tree: Any) -> tuple[list[Any], Signature]:
    leaves, structure = jax.tree.flatten(tree)
    is_array = tuple(map(_holds_array, map(type, leaves)))
    pairs = zip(leaves, is_array, strict=True)
    described = tuple([(leaf.shape, leaf.dtype) if held else leaf for leaf, held in pairs])
    return list(itertools.compress(leaves, is_array)), Signature(structure, described, is_array)


@functools.lru_cache(64)
def _holds_array(kind: Any) -> bool:
    return issubclass(kind, (np.ndarray, np.generic, jax.Array, jax.core.Tracer, Promised))


class Program:
    """While it is unoptimised, `effort` is the seconds that it took to compile."""

    hasty_seconds = 0.0  # for which all programs have run unoptimised

    def __init__(
        self,
        function: Callable,
        signature: Signature,
        device: Any,
        settings: tuple,
        stored: bool,
        wide: bool,
    ) -> None:
        self.function, self.signature = function, signature
        is_device = isinstance(device, jax.Device)
        self.device = device if is_device else jax.local_devices(backend=device)[0]
        on_cpu, size = self.device.platform == "cpu", sum(math.prod(s) for s, _ in signature.shapes)
        self.is_large = wide or not on_cpu or size > _LARGE
        self.options = _OPTIONS | ({} if wide else _FOR_ONE) if on_cpu else {}
        self.executable: Any = None
        self.lowered: Any = None
        self.effort: float | None = None
        self.payoff, self.is_queued = 0.0, False  # its running time so far, over the effort
        self.compiling: Future | None = None
        client = self.device.client
        hardware = client.platform_version, self.device.device_kind
        place = *hardware, self.device.id, jax.process_count()
        key = repr((function.__module__, function.__qualname__, signature, place, settings, wide))
        self.key = re.sub(r" at 0x\w+", "", key) if stored else None
        if self.key and (content := cache.read(self.key)):
            with contextlib.suppress(Exception):  # whatever is wrong with it, compiling mends it
                parts, skeleton, self.effort = pickle.loads(content)
                self.result = split(skeleton)[1]
                load: Any = serialize_executable.deserialize_and_load
                self.executable = load(*parts, backend=client, execution_devices=[self.device])

    def prepare(self, work: float) -> None:
        """Start whatever compilation is due. One thread at a time may call it."""
        heavy = self.is_large or work > _HEAVY
        is_new = self.executable is None and self.compiling is None
        is_due = self.payoff > _PATIENCE and Program.hasty_seconds > _GRACE
        if is_new or (heavy and self.effort and not self.is_queued):
            lowered, self.executable, self.effort = self._lowered(), None, None
            self.compiling = _COMPILERS.submit(self._compile, lowered, heavy)
        elif self.effort and is_due and not self.is_queued:
            self.lowered, self.is_queued = self._lowered(), True
            _WAITING.append(self)
            threading.Thread(target=_optimise_the_busiest).start()

    def __call__(self, arrays: list[Any]) -> list[Any]:
        arrays = [kept(array) for array in arrays]
        executable = self.executable or self.compiling.result()  # type: ignore[union-attr]
        began, outputs = time.perf_counter(), executable(*arrays)
        if effort := self.effort:
            jax.block_until_ready(outputs)
            seconds = time.perf_counter() - began
            self.payoff += seconds / effort
            Program.hasty_seconds += seconds
        return outputs

    def promise(self, arrays: list[Any]) -> list[Any]:
        """The outputs, without waiting for any compilation."""
        if self.executable is not None and not any(type(a) is Promised for a in arrays):
            return self(arrays)
        run = functools.cache(lambda: self(arrays))
        return [Promised(s, lambda i=i: run()[i]) for i, s in enumerate(self.result.shapes)]

    def _lowered(self) -> Any:
        def flat(*arrays: Any) -> list[Any]:
            outputs, self.result = split(self.function(*self.signature.filled(arrays)))
            return outputs

        flat.__name__ = self.function.__name__
        there = jax.sharding.SingleDeviceSharding(self.device)
        shapes = (jax.ShapeDtypeStruct(*shape, sharding=there) for shape in self.signature.shapes)
        return self.lowered or jax.jit(flat).lower(*shapes)

    def _compile(self, lowered: Any, optimised: bool) -> Any:
        began = time.perf_counter()
        executable = _compiled(lowered, self.options | ({} if optimised else _HASTY))
        self.executable, self.lowered = executable, None if optimised else lowered
        self.effort = None if optimised else time.perf_counter() - began
        if self.key:
            with contextlib.suppress(Exception):  # a model that calls Python has no such form
                parts = serialize_executable.serialize(executable)
                skeleton = self.result.filled(Promised(s, bool) for s in self.result.shapes)
                cache.write(self.key, pickle.dumps((parts, skeleton, self.effort)))
        return executable


def _compiled(lowered: Any, options: dict[str, Any]) -> Any:
    """The options only save time, so one that this release of XLA has dropped is left out."""
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        known = {name: value for name, value in options.items() if name not in str(error)}
        if known == options:
            raise
        return _compiled(lowered, known)


def _optimise_the_busiest() -> None:
    with _OPTIMISING:
        program = max(_WAITING, key=lambda program: program.payoff)
        _WAITING.remove(program)
        if threading.main_thread().is_alive():
            program._compile(program.lowered, optimised=True)
