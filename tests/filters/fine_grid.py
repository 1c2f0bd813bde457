"""A brute-force filter on thousands of cells, in NumPy and SciPy, to test the library against.

It shares no code or discretisation with the library. Transition densities come from closed forms
or from finite differences, and the noise enters through the probability of each cell.
"""

from typing import NamedTuple

import numpy as np
from scipy import interpolate, linalg, stats

NOISES = {
    "Gaussian": stats.norm(),
    "Laplace": stats.laplace(scale=np.sqrt(0.5)),
    "Uniform": stats.uniform(-np.sqrt(3), np.sqrt(12)),
    "Logistic": stats.logistic(scale=np.sqrt(3) / np.pi),
    "StudentT": stats.t(4, scale=np.sqrt(0.5)),
}


class Chain(NamedTuple):
    """Cells, their stationary probabilities, and a function that moves probabilities by a step."""

    edges: np.ndarray
    stationary: np.ndarray
    move: object


def _spline_mover(knots, centres, kernel, measure):
    """Carry a kernel, known between knots, over to the cells by quintic splines."""
    spline = interpolate.make_interp_spline(knots, np.eye(len(knots)), k=5)
    basis = interpolate.BSpline.design_matrix(centres, spline.t, 5)
    transposed, kernels = basis.T.tocsr(), {}

    def move(mass, dt):
        if dt == 0:
            return mass
        if dt not in kernels:
            kernels[dt] = spline.c @ kernel(dt) @ spline.c.T
        return measure * (basis @ (transposed @ mass @ kernels[dt]))

    return move


def line_chain(drift, sigma, low, high, cells=8000, knots=400):
    """A diffusion with constant volatility, by differences of order eight."""
    x, h = np.linspace(low, high, knots, retstep=True)
    first, second = (np.zeros(knots) for _ in range(2))
    first[1:5] = 4 / 5, -1 / 5, 4 / 105, -1 / 280
    second[:5] = -205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560
    generator = drift(x)[:, None] * linalg.toeplitz(-first, first) / h
    generator += sigma**2 / 2 * linalg.toeplitz(second) / h**2
    edges, width = np.linspace(low, high, cells + 1, retstep=True)
    centres = edges[:-1] + width / 2
    rises = 2 * drift(centres) / sigma**2 * width
    exponent = np.cumsum(rises) - rises / 2
    speed = np.exp(exponent - exponent.max())
    move = _spline_mover(x, centres, lambda dt: linalg.expm(dt * generator) / h, width)
    return Chain(edges, speed / speed.sum(), move)


def cir_chain(rate, mean, sigma, high, cells=12000, knots=400):
    """The CIR process, on cells that are even in √x, from its non-central chi-square law."""
    shape = 2 * rate * mean / sigma**2
    roots, root_edges = (np.linspace(0, np.sqrt(high), size) for size in (knots, cells + 1))
    x, edges = np.maximum(roots**2, 1e-14), root_edges**2
    power = min(shape - 1, 0.0)  # of the density's singularity at zero

    def kernel(dt):
        scale = -(sigma**2) * np.expm1(-rate * dt) / (4 * rate)
        centre = x[:, None] * np.exp(-rate * dt) / scale
        return stats.ncx2.pdf(x, 2 * shape, centre, scale=scale) / x**power

    centres = (root_edges[1:] + root_edges[:-1]) / 2
    move = _spline_mover(roots, centres, kernel, np.diff(edges ** (power + 1)) / (power + 1))
    return Chain(edges, np.diff(stats.gamma.cdf(edges, shape, scale=mean / shape)), move)


class Filtered(NamedTuple):
    loglik: float
    mean: np.ndarray
    sd: np.ndarray
    residuals: np.ndarray


def run(chain, y, steps, noise, sd, flat=False):
    """Filter `y`, whose rows are `steps` after the row before."""
    steps, sd = (np.broadcast_to(a, np.shape(y)) for a in (steps, sd))
    widths, centres = np.diff(chain.edges), (chain.edges[1:] + chain.edges[:-1]) / 2
    mass, loglik, rows = widths if flat else chain.stationary, 0.0, []
    for row, value in enumerate(y):
        mass = chain.move(mass, steps[row]) if row else mass
        residual = np.nan
        if not np.isnan(value):
            below = NOISES[noise].cdf((value - chain.edges) / sd[row])
            residual = stats.norm.ppf(mass @ (below[1:] + below[:-1]) / 2 / mass.sum())
            mass = mass * -np.diff(below) / widths
            loglik += np.log(mass.sum())
            mass = mass / mass.sum()
        mean = mass @ centres
        rows.append((mean, np.sqrt(abs(mass @ (centres - mean) ** 2)), residual))
    return Filtered(loglik, *np.transpose(rows))
