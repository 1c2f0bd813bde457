"""Estimate a scalar diffusion from discrete, noisy observations."""

from . import precision
from .contrast import Contrast
from .fields import bounded, constant, positive, real
from .inference.comparing import compare
from .inference.derived import Estimate
from .inference.fitting import ConvergenceWarning, fit, fit_each
from .inference.goodness import GoodnessOfFit, goodness_of_fit
from .inference.objective import Objective, objective
from .inference.result import Fit
from .likelihood import Likelihood
from .models import (
    CIR,
    CKLS,
    AitSahalia,
    BrownianMotion,
    Diffusion,
    DoubleWell,
    GeometricBrownianMotion,
    Jacobi,
    Logistic,
    OrnsteinUhlenbeck,
    ThreeHalves,
    TiltedDoubleWell,
)
from .noise import Gaussian, Laplace, LogChiSquare, Noise, StudentT, Uniform
from .nonparametric import BlockMeans, NonparametricFit, PenalisedSplines, fit_nonparametric
from .report.summary import Summary
from .simulation import Path, simulate
from .status import Status
from .study.bootstrap import Bootstrap, bootstrap
from .study.monte_carlo import monte_carlo
from .study.study import Study
from .transitions import Euler, Exact, Hermite
