"""From what users hold to a `Series`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..numerics.tracing import is_traced
from ..status import Status
from .series import Series, padded_length


def as_series(y: Any, *, dt: Any = None, times: Any = None, y_sd: Any = None) -> Series:
    """One series, or a list of series that share their parameters."""
    pooled = isinstance(y, list | tuple) and len(y) > 0 and np.ndim(y[0]) > 0
    if not pooled and np.ndim(y) != 1:
        raise ValueError(
            f"`y` has shape {np.shape(y)}, but a series has one axis. To pool rows that share "
            "their parameters, pass list(y); to fit each row on its own, use fit_each."
        )
    return _stack(y if pooled else [y], dt, times, y_sd)


def as_batch(ys: Any, *, dt: Any = None, times: Any = None, y_sd: Any = None) -> Series:
    """Series to be fitted separately: every leaf of the result has a leading batch axis."""
    if not isinstance(ys, list | tuple) and np.ndim(ys) != 2:
        raise ValueError(
            f"`ys` has shape {np.shape(ys)}. Pass a (series, time) array or a list of series; "
            "for one series, use fit."
        )
    rows = _stack(ys, dt, times, y_sd)
    return jax.tree.map(
        lambda leaf: leaf[:, None] if leaf.ndim else leaf * np.ones(len(rows.y)), rows
    )


def _stack(paths: Any, dt: Any, times: Any, y_sd: Any) -> Series:
    xp: Any = jnp if is_traced(paths, dt, times, y_sd) else np
    if (dt is None) == (times is None):
        raise ValueError("Give either the step `dt` or the observation `times`.")
    if dt is not None and not is_traced(dt) and not 0 < dt < np.inf:
        raise ValueError(f"dt = {dt}. {Status.BAD_TIMES.advice}")
    paths = paths if isinstance(paths, list | tuple) else xp.asarray(paths, dtype=float)
    lengths = np.array([len(path) for path in paths])
    width = padded_length(int(lengths.max()))

    def padded(rows: Any, fill: Any) -> Any:
        if np.ndim(rows[0]) == 0:
            rows = [rows] * len(lengths)
        if not isinstance(rows, list | tuple):
            return xp.pad(rows, ((0, 0), (0, width - rows.shape[1])), constant_values=fill)
        rows = [xp.asarray(row, dtype=float) for row in rows]
        return xp.stack([xp.pad(row, (0, width - len(row)), constant_values=fill) for row in rows])

    steps = None
    if times is not None:
        steps = xp.diff(padded(times, np.nan), axis=1, prepend=np.nan)
        dt = xp.nanmean(steps)
        steps = xp.where(xp.isnan(steps), dt, steps)
        if xp is np and np.allclose(steps, dt, rtol=1e-9, atol=0):
            steps = None
    sds = None if y_sd is None else padded(y_sd, 1.0)
    return Series(padded(paths, np.nan), xp.asarray(lengths), xp.asarray(dt, float), steps, sds)
