"""Awkward models, and their laws from a birth-death chain, in NumPy and SciPy alone."""

import jax.numpy as jnp
import numpy as np
from scipy import integrate, linalg

import jaxdiff as jd


def written(drift, volatility=jnp.ones_like, ends=(-np.inf, np.inf)):
    class Own(jd.Diffusion):
        sigma: float = jd.positive()
        domain = ends

        def drift(self, x):
            return drift(x)

        def volatility(self, x):
            return self.sigma * volatility(x)

    return Own(1.0)


# Each with a range that holds its stationary law.
AWKWARD = {
    "reflecting wall": (written(lambda x: -jnp.ones_like(x), ends=(0, np.inf)), 0, 10),
    "box": (written(lambda x: 3 + 0 * x, lambda x: 1 + x, (0, 1)), 0, 1),
    "dry friction": (written(lambda x: -jnp.sign(x)), -10, 10),
    "saturating": (written(lambda x: -jnp.tanh(20 * x)), -10, 10),
    "flat, then a steep wall": (written(lambda x: -200 * (x - jnp.clip(x, -1, 1))), -1.4, 1.4),
    "jump in volatility": (written(lambda x: -x, lambda x: jnp.where(x > 0, 2.0, 1.0)), -5, 9),
    "rippled": (written(lambda x: -4 * x + 3 * jnp.sin(6 * x)), -3, 3),
    "cusp": (written(lambda x: -jnp.sign(x) * jnp.abs(x) ** 0.5), -6, 6),
    "stiff": (written(lambda x: -8000 * x), -0.05, 0.05),
    "touching square root": (written(lambda x: 0.15 - x, jnp.sqrt, (0, np.inf)), 0, 10),
    "weaker root": (written(lambda x: 0.3 - x, lambda x: x**0.3, (0, np.inf)), 0, 8),
    "both ends touched": (
        written(lambda x: 0.2 - x / 2, lambda x: (x - x * x) ** 0.5, (0, 1)),
        0,
        1,
    ),
}


class Reference:
    """Finite volumes for the scale and speed measures, closer together towards the ends."""

    def __init__(self, model, low, high, cells=600):
        # Many points in each cell, since both measures may be singular at an end.
        angle = np.pi / 2 * (np.arange(40 * cells) + 0.5) / (40 * cells)
        share = np.sin(np.pi / 2 * np.sin(angle) ** 2) ** 2 if low == 0 else angle * 2 / np.pi
        x = low + (high - low) * share.clip(1e-300, 1 - 1e-15)
        drift, variance = np.asarray(model.drift_at(x)), np.asarray(model.volatility_at(x)) ** 2
        line = np.log(x / (model.domain[1] - x).clip(max=1e9)) if low == 0 else x
        slope = x * (1 - x / model.domain[1]) if low == 0 else 1.0
        exponent = integrate.cumulative_trapezoid(2 * drift / variance * slope, line, initial=0)
        exponent -= exponent.max()
        dx = np.gradient(x)
        kept = np.flatnonzero((exponent.reshape(cells, -1) > -60).all(1))
        speed = (2 * np.exp(exponent) / variance * dx).reshape(cells, -1)[kept]
        scale = (np.exp(-exponent.clip(-100)) * dx)[20:-20].reshape(cells - 1, -1)[kept[:-1]]
        mass, resistance = speed.sum(1), scale.sum(1)
        self.x, self.mass = x[20::40][kept], mass / mass.sum()
        self.edges = x[39::40][kept]
        # Implicit steps keep their precision where the tiny cells would spoil an eigensolver's.
        self.up, self.down = 1 / resistance / mass[:-1], 1 / resistance / mass[1:]
        mode = self.x - self.mass @ self.x
        for _ in range(60):
            flux = np.cumsum(self.mass * mode)[:-1] * mass.sum()
            slower = np.append(0.0, np.cumsum(-flux * resistance * (self.mass[1:] > 1e-12)))
            slower -= self.mass @ slower
            self.relaxation_time = np.sqrt(self.mass @ slower**2 / (self.mass @ mode**2))
            mode = slower / self.relaxation_time

    def expected(self, values, dt):
        """A function's mean after `dt`, from each node: backward Euler, extrapolated."""

        def euler(count, found=values):
            h, bands = dt / count, np.zeros((3, len(self.x)))
            bands[0, 1:], bands[2, :-1] = -h * self.up, -h * self.down
            bands[1] = 1 + h * (np.append(self.up, 0) + np.append(0, self.down))
            for _ in range(count):
                found = linalg.solve_banded((1, 1), bands, found)
            return found

        return 2 * euler(100) - euler(50)

    def scores(self, path, dt):
        """Standard normal scores, were the path's law right."""
        path, centre = np.asarray(path), self.mass @ self.x
        moments = self.expected(np.stack([self.x - centre, (self.x - centre) ** 2], 1), dt)
        mean = np.interp(path[:-1], self.x, moments[:, 0] - self.x) + path[:-1]
        variance = np.interp(path[:-1], self.x, moments[:, 1] - moments[:, 0] ** 2)
        residuals = (path[1:] - centre - mean) / np.sqrt(variance)
        terms = [
            residuals,
            residuals**2 - 1,
            residuals * np.tanh((path[:-1] - centre) / path.std()),
        ]
        terms += [path - centre, (path - centre) ** 2 - self.mass @ (self.x - centre) ** 2]
        levels = np.cumsum(self.mass)
        for cell in np.searchsorted(levels, [0.1, 0.5, 0.9]):
            terms.append((path < self.edges[cell]) - levels[cell])
        # The means of 25 stretches are about independent, so this is Student's t.
        means = np.array([[part.mean() for part in np.array_split(t, 25)] for t in terms])
        return list(5 * means.mean(1) / means.std(1, ddof=1))
