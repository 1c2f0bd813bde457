"""The exact likelihood of a noisy diffusion."""

from .method import Likelihood

__all__ = ["Likelihood"]
