"""Users' input, checked once at the edge and padded for the compiled core."""

from .intake import as_batch, as_series, read_batch, read_series
from .labels import Labels
from .series import Series, padded_length

__all__ = [
    "Labels",
    "Series",
    "as_batch",
    "as_series",
    "padded_length",
    "read_batch",
    "read_series",
]
