"""Models: the base class and the catalogue."""

from .ait_sahalia import AitSahalia
from .brownian_motion import BrownianMotion
from .cir import CIR
from .ckls import CKLS
from .diffusion import Diffusion
from .double_well import DoubleWell
from .geometric_brownian_motion import GeometricBrownianMotion
from .jacobi import Jacobi
from .logistic import Logistic
from .ornstein_uhlenbeck import OrnsteinUhlenbeck
from .three_halves import ThreeHalves
from .tilted_double_well import TiltedDoubleWell

__all__ = [
    "CIR",
    "CKLS",
    "AitSahalia",
    "BrownianMotion",
    "Diffusion",
    "DoubleWell",
    "GeometricBrownianMotion",
    "Jacobi",
    "Logistic",
    "OrnsteinUhlenbeck",
    "ThreeHalves",
    "TiltedDoubleWell",
]
