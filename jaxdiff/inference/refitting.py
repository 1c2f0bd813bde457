"""A fit done again, with one thing changed."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from ..estimating import Method
from ..parameters import ParameterSpace
from ..series import Series

if TYPE_CHECKING:
    from .result import Fit


def refit(fit: "Fit", series: Series | None = None, method: Method | None = None) -> "Fit":
    """Fit again from the start. A series of the same padded shape needs no new compilation."""
    from .core import Plan  # which imports `Fit`, whose methods lead here
    from .scheduling import estimate_one

    space, series = unstarted(fit.space), series or fit.data
    method, arranged = (method or fit.asked or fit.method).adapted(space, series)
    plan = Plan(space, method, None, fit.cov_kind or method.covariances[0])
    return estimate_one(plan, arranged).with_input(series, fit.labels, method, plan.cov)


def unstarted(space: ParameterSpace) -> ParameterSpace:
    """A fit's space as it was before its start was found."""
    origin: Any = np.zeros(len(space.names))
    return dataclasses.replace(space, origin=origin, scale=origin + 1)
