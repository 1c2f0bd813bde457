"""Timing, peak memory, fresh processes and tables."""

import multiprocessing
import statistics
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

_SLOW = 100.0  # seconds, of which compilation is so little that a second call would add nothing


class Timing(NamedTuple):
    cold: float
    warm: float
    result: Any


def once(call):
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def timed(call, patience=2.0):
    """A first call, then the median of as many as fit in `patience` seconds."""
    cold, result = once(call)
    if cold > _SLOW:
        return Timing(cold, cold, result)
    warm = [once(call)[0]]
    while sum(warm) < patience and len(warm) < 50:
        warm.append(once(call)[0])
    return Timing(cold, statistics.median(warm), result)


def with_peak(call):
    """The call's result, and the most memory that the process held meanwhile, in GB."""
    process, finished, readings = psutil.Process(), threading.Event(), []

    def watch():
        readings.append(process.memory_info().rss)
        while not finished.wait(0.05):
            readings.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        return call(), max(*readings, process.memory_info().rss) / 1e9
    finally:
        finished.set()
        watcher.join()


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def row(*cells):
    """Print a row of a Markdown table, with numbers to three digits."""

    def text(cell):
        if cell is None or isinstance(cell, str):
            return cell or ""
        return np.format_float_positional(float(cell), 3, fractional=False, trim="-")

    print("|", " | ".join(map(text, cells)), "|", flush=True)
