"""The drift and the variance as curves, for those who do not yet know their model."""

from .block_means import BlockMeans
from .fitting import fit_nonparametric
from .penalised_splines import PenalisedSplines
from .result import NonparametricFit

__all__ = ["BlockMeans", "NonparametricFit", "PenalisedSplines", "fit_nonparametric"]
