"""Functions of the fitted parameters, with intervals by the delta method."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float

from ..estimation.solution import Solution
from ..formulas import Formulas
from ..models import timescales
from ..models.domain import to_line
from ..models.stationary import ZOOMS, StationaryLaw, everywhere, zoomed
from ..models.table import Mesh, Table, tables, tabulate
from ..numerics.batching import broadcast
from ..numerics.compiling import compiled, for_each
from ..numerics.fingerprint import fingerprint, trace
from ..numerics.optimise import ONE, WIDTH
from ..numerics.stages import Stage, push_forward
from .intervals import critical_value


class Estimate(NamedTuple):
    """A number, or an array of them, with its standard error and confidence interval."""

    estimate: Any
    std_err: Any
    low: Any
    high: Any

    def to_frame(self, index: Any = None) -> pd.DataFrame:
        """A row for each number."""
        return pd.DataFrame({k: np.ravel(v) for k, v in self._asdict().items()}, index=index)

    def __repr__(self) -> str:
        if np.ndim(self.estimate):
            return repr(self.to_frame())
        if np.isnan(self.std_err):
            return f"{self.estimate:.5g} (no interval)"
        return f"{self.estimate:.5g} ± {self.std_err:.3g} (from {self.low:.5g} to {self.high:.5g})"


def derive(
    fit: Solution,
    function: Callable[..., ArrayLike],
    *args: Any,
    level: float,
    positive: bool = False,
) -> Estimate:
    """`function(model, noise, *args)` at the estimate."""
    model, noise = Formulas.pair(fit.model, fit.noise)
    values: Any = np.append(model.values, [] if noise is None else noise.values)
    digest = fingerprint(
        trace(lambda values, *args: _evaluated(values, function, model, noise, args), values, *args)
    )
    value, slopes = map(np.asarray, _linearised(values, function, model, noise, args, digest))
    return _delta_method(fit, value, slopes[..., fit.space.places], level, positive)


def _from_tables(
    fit: Solution, meshes: tuple[Mesh, ...], function: Callable, *args: Any
) -> tuple[Any, Any]:
    """`function(tables, *args)` at the estimate, and its slopes, by a program for all models."""
    model, meshes, args = broadcast((Formulas.of(fit.model), meshes, args), 1)
    stages = [Stage(tables, (model, meshes)), Stage(function, args)]
    places = fit.space.places
    slopes = []
    for first in range(0, len(places), WIDTH):
        chosen = np.append(places, [-1] * WIDTH)[first : first + WIDTH]
        directions = 1.0 * (chosen[None, :, None] == np.arange(model.values.shape[1]))
        value, group = push_forward(stages, ONE, model.values, directions)
        slopes.extend(np.asarray(group)[0])
    return np.asarray(value)[0], np.stack(slopes[: len(places)], axis=-1)


@np.errstate(invalid="ignore")  # an infinite value has no error
def _delta_method(
    fit: Solution, value: Any, slopes: Any, level: float, positive: bool = False
) -> Estimate:
    # A noise level at zero has no variance, which matters only to what depends on it.
    known = ~np.isnan(np.diag(fit.cov))
    used = slopes[..., known]
    variance = ((used @ np.asarray(fit.cov)[np.ix_(known, known)]) * used).sum(-1)
    usable = (slopes[..., ~known] == 0).all(-1) & np.isfinite(value)
    error = np.where(usable, np.sqrt(np.abs(variance)), np.nan)
    half = critical_value(level) * error
    if positive:
        with np.errstate(over="ignore"):
            factor = np.exp(half / np.where(value > 0, value, np.inf))
        parts = value, error, value / factor, value * factor
    else:
        parts = value, error, value - half, value + half
    return Estimate(*(part if np.ndim(part) else float(part) for part in parts))


def _evaluated(
    values: Array, function: Callable, model: Formulas, noise: Formulas | None, args: tuple
) -> Array:
    size = len(model.values)
    built = model.at(values[:size]), noise and noise.at(values[size:])
    return jnp.asarray(function(*built, *args), dtype=float)


@compiled
def _linearised(values: Array, *rest: Any) -> tuple[Array, Array]:
    slopes = jax.jacfwd(lambda values: (_evaluated(values, *rest[:-1]),) * 2, has_aux=True)
    return slopes(values)[::-1]


_zoomed = for_each(zoomed)


def stationary_mesh(fit: Solution) -> tuple[Mesh]:
    """A mesh over the mass of the fitted model's stationary law."""
    model, mesh = broadcast((Formulas.of(fit.model), everywhere(fit.model.support.is_line)), 1)
    for _ in range(ZOOMS):
        mesh = _zoomed(*tabulate(model, (mesh,)))
    return (jax.tree.map(lambda span: np.asarray(span)[0], mesh),)


def stationary_table(fit: Solution, probabilities: Any, level: float) -> pd.DataFrame:
    p = np.ravel(np.asarray(probabilities, dtype=float))
    if not ((p > 0) & (p < 1)).all():
        raise ValueError(f"quantiles = {probabilities}: give probabilities between 0 and 1.")
    found = _delta_method(
        fit, *_from_tables(fit, stationary_mesh(fit), _moments_and_quantiles, p), level
    )
    _require_stationary(fit, found.estimate)
    table = found.to_frame(["mean", "sd", *(f"{100 * share:g}%" for share in p)])
    sd, half = found.estimate[1], found.high[1] - found.estimate[1]
    table.loc["sd", ["low", "high"]] = sd * np.exp(np.array([-half, half]) / sd)
    return table


def stationary_density(fit: Solution, x: ArrayLike, level: float) -> Estimate:
    found = _from_tables(fit, stationary_mesh(fit), _density, np.asarray(x, dtype=float))
    return _delta_method(fit, *found, level, positive=True)


def relaxation_time(fit: Solution, level: float) -> Estimate:
    found = _delta_method(
        fit, *_from_tables(fit, stationary_mesh(fit), timescales.relaxation_time), level, True
    )
    _require_stationary(fit, found.estimate)
    return found


def first_passage_time(
    fit: Solution, target: ArrayLike, start: ArrayLike, level: float
) -> Estimate:
    ends: Any = np.array(np.broadcast_arrays(target, start), dtype=float)
    if not fit.model.support.contains(ends).all():
        raise ValueError(
            f"The level {target} and the start {start} must both lie strictly inside the model's "
            f"domain, {tuple(map(float, fit.model.domain))}."
        )
    support = fit.model.support
    value = np.zeros(ends.shape[1:])
    slopes = np.zeros((*ends.shape[1:], len(fit.names)))
    line = to_line(support.ends, ends)
    for index in np.ndindex(value.shape):
        if np.ptp(pair := line[:, *index]):
            meshes = timescales.passage_meshes(pair[0], pair[1], support.is_line)
            value[index], slopes[index] = _from_tables(fit, meshes, timescales.passage_time)
    return _delta_method(fit, value, slopes, level, positive=True)


def _require_stationary(fit: Solution, values: Any) -> None:
    if np.isnan(values).all():
        raise ValueError(
            f"The fitted {type(fit.model).__name__} has no stationary law: its paths wander off. "
            "Fit a model that reverts to a mean, such as OrnsteinUhlenbeck, or use `forecast`."
        )


def _moments_and_quantiles(tables: tuple[Table], p: Array) -> Float[Array, " rows"]:
    law = StationaryLaw(*tables)
    # Where the outermost nodes still carry a moment, the tail is too heavy for it to exist.
    shares = law.weights * jnp.abs(law.nodes - law.quantile(0.5)) ** np.array([[1], [2]])
    heavy = jnp.maximum(shares[:, 0], shares[:, -1]) > 1e-4 * shares.sum(1)
    moments = jnp.where(heavy, jnp.inf, jnp.stack([law.mean, law.sd]))
    return jnp.append(moments, law.quantile(p))


def _density(tables: tuple[Table], x: Array) -> Array:
    return StationaryLaw(*tables).density(x)
