"""The arguments that every fitting verb shares, checked once."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np
import optax
from jaxtyping import ArrayLike

from ..estimating import Method
from ..likelihood import Likelihood
from ..models import Diffusion
from ..noise import Gaussian, Noise
from ..numerics.tracing import is_traced
from ..parameters import ParameterSpace
from ..precision import require_x64
from ..series import Series
from ..status import Status
from .core import Plan

ESTIMATED_GAUSSIAN = Gaussian()


def make_plan(
    model: Diffusion | type[Diffusion],
    series: Series,
    noise: Noise | None = ESTIMATED_GAUSSIAN,
    method: Method | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    cov: str | None = None,
) -> tuple[Plan, Series]:
    """The plan, and the series as its method wants it."""
    require_x64()
    method = Likelihood() if method is None else method
    if not isinstance(method, Method):
        raise TypeError(f"`method` is {method!r}. Pass jd.Likelihood() or jd.Contrast().")
    if cov not in (None, *method.covariances):
        raise ValueError(f"cov = {cov!r}. This method offers {method.covariances}.")
    if series.y_sd is not None:
        if noise is None or "sd" not in noise.unknown:
            raise ValueError(
                "`y_sd` sets the noise level, so leave it out of `noise`: pass Gaussian(), say."
            )
        noise = eqx.tree_at(lambda law: law.sd, noise, np.ones(()), is_leaf=lambda x: x is None)
    space = ParameterSpace.of(model, noise, fixed)
    method, series = method.adapted(space, series)
    return Plan(space, method, optimizer, cov or method.covariances[0]), series


def raise_on_fault(code: Any) -> None:
    """Outside tracing, input that cannot be fitted is an error."""
    if not is_traced(code) and code >= Status.BAD_START:
        raise ValueError(Status(int(code)).advice)
