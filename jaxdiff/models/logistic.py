import math

from ..fields import Parameter, positive
from .diffusion import Diffusion, Scalar


class Logistic(Diffusion):
    """Logistic growth in a random environment, on (0, ∞).

    `dX = rate X (1 - X / capacity) dt + sigma X dW`

    Attributes:
        rate: The growth rate of a small population.
        capacity: The level where growth stops.
        sigma: The volatility of the logarithm. If sigma² ≥ 2 rate, the population dies out.
    """

    rate: Parameter = positive()
    capacity: Parameter = positive()
    sigma: Parameter = positive()

    domain = (0.0, math.inf)
    equation = "dX = rate X (1 - X / capacity) dt + sigma X dW"

    def drift(self, x: Scalar) -> Scalar:
        return self.rate * x * (1 - x / self.capacity)

    def volatility(self, x: Scalar) -> Scalar:
        return self.sigma * x
