"""How a model moves in one step."""

from .base import Transition
from .euler import Euler
from .exact import Exact
from .hermite import Hermite

__all__ = ["Euler", "Exact", "Hermite", "Transition"]
