"""Whether the fitted model describes the series."""

import numpy as np
import pandas as pd

from ..estimation.solution import Solution
from . import states
from .thinning import thinning_check
from .whiteness import Check, Residuals, residual_checks

_FEWEST = 20  # residuals, below which no test has any power


def checks(fit: Solution) -> list[Check]:
    if fit.count <= _FEWEST + len(fit.data.paths):
        return []
    try:
        residuals, thinning = states.residuals(fit), thinning_check(fit)
    except ValueError as error:  # a contrast can fit what the likelihood's filter cannot resolve
        return [Check("residuals", np.nan, f"The model could not be checked. {error}")]
    found = list(residual_checks(Residuals.of(fit.data, residuals), fit.noise is not None))
    return found if thinning is None else [*found, thinning]


def table(fit: Solution) -> pd.DataFrame:
    found = pd.DataFrame(checks(fit), columns=["check", "p_value", "finding"]).set_index("check")
    found.insert(1, "doubtful", found.finding != "")
    return found
