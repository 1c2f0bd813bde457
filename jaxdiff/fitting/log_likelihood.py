"""The log-likelihood as a plain function, for samplers and optimisers of one's own."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from ..estimation.likelihood import EXACT, Likelihood
from ..estimation.parameters import NOISE_SD
from ..estimation.plan import ESTIMATED_GAUSSIAN, make_plan
from ..estimation.problem import Problem
from ..estimation.screening import screen
from ..models import Diffusion
from ..models.domain import clearance
from ..numerics.batching import broadcast
from ..numerics.optimise import ONE
from ..numerics.tracing import array_module
from ..observations import Noise
from ..series import read_series
from ..status import Status


@np.errstate(all="ignore")
def log_likelihood(
    model: Diffusion,
    y: Any,
    *,
    dt: Any = None,
    times: Any = None,
    time_unit: str | None = None,
    y_sd: Any = None,
    noise: Noise | None = ESTIMATED_GAUSSIAN,
    method: Likelihood | None = None,
) -> Float[Array, ""]:
    """The log-likelihood of a model and a noise law whose values are all given.

    It works under `jax.jit`, `jax.grad` and `jax.vmap`. Its error is measured at every call, and
    where no filter can resolve it, it is NaN. The first state has a flat law, so the likelihood is
    conditional on the first observation, unless `method` says `initial="stationary"`.

    Args:
        model: A `Diffusion` with its values.
        y: The observations. It and the next four are as for `fit`.
        dt: The time from one row to the next.
        times: The time of each row, in place of `dt`.
        time_unit: The unit that dates are measured in.
        y_sd: A known noise standard deviation for each row.
        noise: A law with its values, such as `Gaussian(sd=0.1)`, or `None` for no noise.
        method: A `Likelihood`. A fit's own `method` gives its `loglik` at its estimate.
    """
    if isinstance(model, type):
        raise TypeError(
            f"`model` is the class {model.__name__}. Give an instance, with its values."
        )
    if not isinstance(method, Likelihood | None):
        raise TypeError(f"`method` is {method!r}. Pass jd.Likelihood(...), or a fit's `method`.")
    series = read_series(y, dt=dt, times=times, y_sd=y_sd, time_unit=time_unit)[0]
    if y_sd is not None and isinstance(noise, Noise) and hasattr(noise, "sd"):
        noise = eqx.tree_at(lambda law: law.sd, noise, None)  # a fit's own holds a placeholder
    method = (method or Likelihood()).repeated()
    method = dataclasses.replace(method, initial=method.initial or "flat")
    plan, series = make_plan(model, series, noise, method)
    if plan.space.is_noise.any():
        raise ValueError(
            "The log-likelihood needs the noise's values. Give them, as in noise=Gaussian(sd=0.1), "
            "or pass noise=None for exact observations."
        )
    fault = screen(plan.space, series, ignored=(Status.TOO_SHORT, Status.CONSTANT))

    space, xp = plan.space.held(), array_module(plan, series)
    if any(slot.name == NOISE_SD for slot in space.slots):
        level = space.template[1].sd  # type: ignore[union-attr]
        level = xp.where(level == 0, EXACT * xp.nanstd(series.y), level)
        space = eqx.tree_at(lambda space: space.template[1].sd, space, level)
    problem = Problem.of(broadcast(space, 1), broadcast(series, 1), ONE)
    valid = (fault == Status.CONVERGED) & problem.space.is_valid
    criterion = method.criterion(problem, valid)
    loss = criterion.resolved(criterion.first(problem.start, valid), problem.start)[1]
    impossible = (noise is None) & (clearance(problem.ends[0], series.y) <= 0).any()
    return xp.where(valid, xp.where(impossible, -np.inf, -loss), np.nan)[0]
