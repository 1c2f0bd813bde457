"""Laws of the measurement error."""

from .base import Noise
from .gaussian import Gaussian
from .laplace import Laplace
from .log_chi_square import LogChiSquare
from .student_t import StudentT
from .uniform import Uniform

__all__ = ["Gaussian", "Laplace", "LogChiSquare", "Noise", "StudentT", "Uniform"]
