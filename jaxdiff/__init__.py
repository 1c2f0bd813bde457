"""Estimate a scalar diffusion from discrete, noisy observations."""

from . import precision
from .analysis.derived import Estimate
from .analysis.goodness import GoodnessOfFit, goodness_of_fit
from .estimation.contrast import Contrast
from .estimation.likelihood import Likelihood
from .fields import bounded, constant, positive, real
from .fitting.comparing import compare
from .fitting.log_likelihood import log_likelihood
from .fitting.objective import Objective, objective
from .fitting.result import Fit
from .fitting.verbs import ConvergenceWarning, fit, fit_each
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
from .nonparametric import BlockMeans, NonparametricFit, PenalisedSplines, fit_nonparametric
from .observations import Gaussian, Laplace, LogChiSquare, Noise, StudentT, Uniform
from .report.summary import Summary
from .simulation import Path, simulate
from .status import Status
from .study.bootstrap import Bootstrap, bootstrap
from .study.monte_carlo import monte_carlo
from .study.study import Study
from .transitions import Euler, Exact, Hermite
