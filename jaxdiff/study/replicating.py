"""Simulating and fitting replications, a chunk at a time."""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..estimation.plan import Plan
from ..fitting.result import Fit
from ..numerics.batching import chunk_size, distinct, map_chunks, require_memory, workers
from ..numerics.compiling import compiled
from ..numerics.record import Record
from ..numerics.tracing import on_host
from ..series import Series

_SIMULATION_BYTES = 96  # for each observation


class Sampler(Record):
    """Series that are observed like `pattern`, with the values that `draw(key)` gives."""

    draw: Callable[[PRNGKeyArray], Float[Array, " rows"]]
    pattern: Series
    key: PRNGKeyArray


class Chunk(NamedTuple):
    """Some replications: their fits, the seconds that each plan took, and their data if kept."""

    replications: Int[np.ndarray, " chunk"]
    fits: dict[str, Fit]
    seconds: dict[str, Float[np.ndarray, " chunk"]]
    y: Float[np.ndarray, "chunk rows"] | None


@compiled
def _sample(sampler: Sampler, replications: Int[np.ndarray, " chunk"]) -> Series:
    def series(r: Any) -> Series:
        y, pattern = sampler.draw(jax.random.fold_in(sampler.key, r)), sampler.pattern
        y = jnp.pad(y, (0, len(pattern.y) - len(y)))
        return pattern._replace(y=jnp.where(pattern.mask, y, jnp.nan))

    return jax.vmap(series)(replications)


def as_range(replications: Any) -> range:
    members = range(replications) if isinstance(replications, int | np.integer) else replications
    if not (isinstance(members, range) and members and 0 <= members[0] <= members[-1] < 2**32):
        raise ValueError(
            f"replications = {replications!r}: give a positive count, or an increasing range of "
            "numbers from 0 up to 2**32."
        )
    return members


def replicate(
    sampler: Sampler,
    plans: Mapping[str, Plan],
    members: range,
    chunk: int | None,
    keep_data: bool = False,
) -> Iterator[Chunk]:
    """Fit each plan to the same series. Replication r is drawn with `fold_in(key, r)`."""
    rows = sampler.pattern.y.size
    kept = sum(1024 + 16 * len(plan.space.names) ** 2 for plan in plans.values())
    require_memory(len(members), max(kept, 64), "replications", host=True)
    sizes = [plan.chunk_size(len(members), rows, chunk) for plan in plans.values()]
    size = min([*sizes, chunk_size(len(members), _SIMULATION_BYTES * rows, chunk)])

    at_once = len(workers()) * jax.process_count()

    def job(replications: Int[np.ndarray, " chunk"]) -> Chunk:
        series = on_host(_sample(sampler, replications))
        fits, seconds = OrderedDict(), OrderedDict()  # JAX would sort a plain one's labels
        for name, plan in plans.items():
            began = time.perf_counter()
            fits[name] = Fit.around(plan.solve_each(series, distinct(replications)))
            seconds[name] = np.full(size, (time.perf_counter() - began) / (size * at_once))
        return Chunk(replications, fits, seconds, np.asarray(series.y) if keep_data else None)

    return map_chunks(job, members, size)
