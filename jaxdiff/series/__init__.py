"""Users' input, checked once at the edge and padded for the compiled core."""

from .intake import as_batch, as_series
from .series import Series, padded_length

__all__ = ["Series", "as_batch", "as_series", "padded_length"]
