"""Running many independent jobs in chunks, on every core and device."""

import collections
import contextlib
import functools
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import joblib
import numpy as np
import psutil
from jax.experimental.multihost_utils import live_devices, process_allgather
from jaxtyping import Int, PyTree

from .tracing import array_module, on_host

# Enough members to share Python's time between programs, and few enough to share out the cores.
_CPU_CHUNK_BYTES = 2**28
_SMALL_CHUNK, _LARGE_CHUNK = 64, 128
_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# JAX's context managers hold for one thread, so a worker enters the caller's again.
_CONTEXTS = (
    jax.enable_x64,
    jax.default_matmul_precision,
    jax.threefry_partitionable,
    jax.default_prng_impl,
    jax.numpy_rank_promotion,
    jax.numpy_dtype_promotion,
)


@functools.cache
def _host_memory() -> int:
    """The machine's memory, or less where a container or a SLURM job has a limit."""
    limits = [psutil.virtual_memory().total]
    groups = _CGROUPS.read_text().splitlines() if _CGROUPS.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in groups):
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers)
        for folder in (Path(group), *Path(group).parents) if name else ():
            with contextlib.suppress(OSError, ValueError):  # no such file, or no limit
                limits.append(
                    int(Path(f"{_CGROUP_ROOT}/{controllers}/{folder}/{name}").read_text())
                )
    return min(limits)


def device_memory() -> int:
    """The bytes that one local device can hold."""
    return (workers()[0].memory_stats() or {}).get("bytes_limit") or _host_memory()


def require_memory(count: int, bytes_each: int, things: str, *, host: bool = False) -> None:
    """Refuse at once a request that cannot fit, and say what would."""
    limit = _host_memory() if host else device_memory()
    if count * bytes_each > limit:
        raise MemoryError(
            f"{count:,} {things} need about {count * bytes_each / 1e9:,.0f} GB, and there are "
            f"{limit / 1e9:,.0f} GB. Ask for at most {limit // bytes_each:,} at a time."
        )


def workers() -> list[Any]:
    """A device for each thread: one a core on the CPU, else one a device; or the caller's own."""
    chosen = jax.default_device.value
    devices = [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)
    if devices[0].platform != "cpu":
        return devices
    return [devices[i % len(devices)] for i in range(max(joblib.cpu_count(), len(devices)))]


def chunk_size(count: int, bytes_each: int, asked: int | None = None) -> int:
    """A power of two. On the CPU it is one of two sizes, so that batches share their programs."""
    if asked is not None:
        if asked < 1:
            raise ValueError(f"chunk = {asked}: ask for at least one, or leave it out.")
        require_memory(asked, bytes_each, "fits in one chunk")
        return asked
    if workers()[0].platform == "cpu":
        is_large = count >= 4 * _LARGE_CHUNK * len(workers())
        most = min(_CPU_CHUNK_BYTES // bytes_each, _LARGE_CHUNK if is_large else _SMALL_CHUNK)
    else:
        most = min(device_memory() // 4 // bytes_each, 2 * -(-count // len(workers())) - 1)
    return 1 << max(most, 1).bit_length() - 1


def map_chunks(
    job: Callable[[Int[np.ndarray, " size"]], PyTree], members: range, size: int
) -> Iterator[PyTree]:
    """Yield `job(indices)` for each chunk in order. A short last chunk repeats its last index."""
    devices, settings = workers(), [(context, context.value) for context in _CONTEXTS]

    def run(number: int) -> PyTree:
        chunk = members[number * size : (number + 1) * size]
        with contextlib.ExitStack() as stack:
            for context, value in *settings, (jax.default_device, devices[number % len(devices)]):
                stack.enter_context(context(value))
            result = job(np.pad(chunk, (0, size - len(chunk)), mode="edge"))
        return take(on_host(result), slice(len(chunk)))

    with ThreadPoolExecutor(len(devices)) as pool:
        # A short queue bounds memory, and lets an interruption take effect at once.
        queue: collections.deque[Any] = collections.deque()
        for number in range(-(-len(members) // size)):
            queue.append(pool.submit(run, number))
            if len(queue) > 2 * len(devices):
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()


def distinct(indices: Int[np.ndarray, " size"]) -> Any:
    """Which members of a chunk are not repeats that fill it up."""
    return np.diff(indices, prepend=-1) > 0


def share_of(members: range) -> range:
    """This process's run of the members, of all those that `jax.distributed` joins."""
    each = -(-len(members) // jax.process_count())
    return members[jax.process_index() * each :][:each]


def gather(part: PyTree) -> list[PyTree]:
    """Every process's `part`, in order. Parts may differ in size."""
    if jax.process_count() == 1:
        return [part]
    data = np.frombuffer(pickle.dumps(part), dtype=np.uint8)
    # It waits for all without a limit, where the CPUs' first collective gives up after 30 s.
    with live_devices(jax.devices()):
        sizes = process_allgather(np.array(len(data)))
        parts = process_allgather(np.pad(data, (0, sizes.max() - len(data))))
    return [pickle.loads(data[:size].tobytes()) for data, size in zip(parts, sizes, strict=True)]


def take(tree: PyTree, index: Any) -> PyTree:
    """Index the leading axis of every array."""
    return jax.tree.map(lambda leaf: leaf[index] if eqx.is_array(leaf) else leaf, tree)


def column(tree: PyTree) -> PyTree:
    """Give every array a trailing axis."""
    return jax.tree.map(lambda values: values[..., None], tree)


def broadcast(tree: PyTree, members: int) -> PyTree:
    """Give every array a leading axis."""

    def repeated(leaf: Any) -> Any:
        return array_module(leaf).broadcast_to(leaf, (members, *leaf.shape))

    return jax.tree.map(lambda leaf: repeated(leaf) if eqx.is_array(leaf) else leaf, tree)


def concatenate(trees: list[PyTree]) -> PyTree:
    """Join the leading axes of like trees, on the host."""
    columns = zip(*(jax.tree.leaves(tree) for tree in trees), strict=True)
    leaves = [np.concatenate(c) if eqx.is_array(c[0]) else c[0] for c in columns]
    return jax.tree.unflatten(jax.tree.structure(trees[0]), leaves)
