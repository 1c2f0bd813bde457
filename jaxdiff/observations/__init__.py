"""What is seen of the state."""

from .gaussian import Gaussian
from .laplace import Laplace
from .log_chi_square import LogChiSquare
from .noise import Noise
from .student_t import StudentT
from .uniform import Uniform

__all__ = ["Gaussian", "Laplace", "LogChiSquare", "Noise", "StudentT", "Uniform"]
