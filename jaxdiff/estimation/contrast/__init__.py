"""The deconvolution contrast of El Kolei and Navarro, smoothed, windowed and over several lags."""

from .method import Contrast

__all__ = ["Contrast"]
