"""Quadrature, optimisation and batching. Nothing here knows of diffusions."""
