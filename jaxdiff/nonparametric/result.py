"""The result of a nonparametric fit."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ..formulas import Formulas
from ..models import Diffusion
from ..numerics.compiling import compiled
from ..numerics.tracing import is_traced
from ..report import curves as report
from ..status import Status, statuses
from .curve import Curve, Curves, Spaces
from .model import CurveDiffusion

Ends = tuple[Float[Array, "*batch_and_points"], Float[Array, "*batch_and_points"]]

_GRID = 401


class NonparametricFit(eqx.Module):
    """A drift and a variance estimated as curves. It is a pytree.

    Every curve is NaN outside `interval`. After `jax.vmap`, each has a leading batch axis.

    Attributes:
        code: The `status`, as an integer.
        spikes: How many wild observations were treated as missing.
    """

    estimate: Curves
    code: Int[Array, "*batch"]
    spikes: Int[Array, "*batch"]

    def __getitem__(self, index: Any) -> Self:
        """One member of a batch, or several."""
        if not self.code.ndim:
            raise TypeError("Only a batch of fits can be indexed.")
        return jax.tree.map(lambda leaf: leaf[index], self)

    @property
    def status(self) -> Any:
        """A `Status`, or an array of them. Under tracing, their integer codes."""
        return statuses(self.code)

    @property
    def converged(self) -> Bool[Array, "*batch"]:
        """Whether the curves and their bands can be used."""
        return self.code == int(Status.CONVERGED)

    @property
    def interval(self) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
        """The range of states on which the curves are reported."""
        return self.estimate.interval[..., 0], self.estimate.interval[..., 1]

    @property
    def noise_sd(self) -> Float[Array, "*batch"]:
        """The standard deviation of the noise, given or estimated."""
        return jnp.sqrt(self.estimate.noise_variance)

    @property
    def block_size(self) -> Int[Array, "*batch"]:
        """How many observations were averaged at a time."""
        return self.estimate.size

    @property
    def spaces(self) -> Spaces | None:
        """For `BlockMeans`, the fit in each of its spline spaces."""
        return self.estimate.spaces

    @property
    def model(self) -> Diffusion:
        """The curves as a `Diffusion`, extended beyond the data so that it can be simulated."""
        return CurveDiffusion(self.estimate.drift, self.estimate.variance, self.estimate.extent)

    def variance(self, x: ArrayLike) -> Float[Array, "..."]:
        """σ²(x)."""
        return self._evaluate(_variance, x, 0.0)

    def drift(self, x: ArrayLike) -> Float[Array, "..."]:
        """b(x)."""
        return self._evaluate(_drift, x, 0.0)

    def potential(self, x: ArrayLike) -> Float[Array, "..."]:
        """U(x), with U' = -b and zero at its lowest point."""
        return self._evaluate(_potential, x, 0.0)

    def variance_band(self, x: ArrayLike, level: float = 0.95) -> Ends:
        """The lower and upper ends of a pointwise confidence band for σ²."""
        return self._band(_variance, x, level)

    def drift_band(self, x: ArrayLike, level: float = 0.95) -> Ends:
        """The lower and upper ends of a pointwise confidence band for b."""
        return self._band(_drift, x, level)

    def potential_band(self, x: ArrayLike, level: float = 0.95) -> Ends:
        """The same for U, measured from the state at which the estimate is lowest."""
        return self._band(_potential, x, level)

    def stable_points(self) -> Float[np.ndarray, " points"]:
        """The states at which the drift falls through zero, for a single fit outside `jit`."""
        x = self._grid()
        drift = np.asarray(self.drift(x))
        at = np.flatnonzero((drift[:-1] > 0) & (drift[1:] <= 0))
        return x[at] + (x[at + 1] - x[at]) * drift[at] / (drift[at] - drift[at + 1])

    def plot(self, *overlays: Any, level: float = 0.95, **labelled: Any) -> Any:
        """Draw both curves with their bands, over the density of the data.

        Args:
            *overlays: Parametric fits, or models with values, to lay over the curves.
            level: The bands' confidence level.
            **labelled: More of them, under labels of your own.

        Returns:
            The matplotlib figure.
        """
        x = self._grid()
        named = [(type(getattr(o, "model", o)).__name__, o) for o in overlays]
        lines = []
        for label, overlay in [*named, *labelled.items()]:
            model = getattr(overlay, "model", overlay)
            if not isinstance(model, Diffusion):
                raise TypeError(f"Cannot draw {overlay!r}. Pass a fit, or a model with its values.")
            lines.append(report.Overlay(label, model.drift_at(x), model.volatility_at(x) ** 2))
        drift = (self.drift(x), *self.drift_band(x, level))
        variance = (self.variance(x), *self.variance_band(x, level))
        implied = _stationary_density(Formulas.of(self.model), x)
        return report.plot_curves(x, drift, variance, self.estimate.sample, implied, lines, level)

    def __repr__(self) -> str:
        if is_traced(self.code) or self.code.ndim:
            return f"NonparametricFit(batch={self.code.shape})"
        return (
            f"NonparametricFit({self.status}, interval=({self.interval[0]:.6g}, "
            f"{self.interval[1]:.6g}), noise_sd={self.noise_sd:.4g}, block_size={self.block_size})"
        )

    def _grid(self) -> Float[np.ndarray, " points"]:
        if self.code.ndim:
            raise ValueError("This is a batch. Pick a member, as in fits[0].")
        return np.linspace(float(self.interval[0]), float(self.interval[1]), _GRID)

    def _band(self, pick: Callable[[Curves], Curve], x: ArrayLike, level: float) -> Ends:
        if not is_traced(level) and not 0 < level < 1:
            raise ValueError(f"level = {level}. Give a probability, such as 0.95.")
        sds = ndtri((1 + level) / 2)
        return self._evaluate(pick, x, -sds), self._evaluate(pick, x, sds)

    def _evaluate(self, pick: Callable[[Curves], Curve], x: ArrayLike, sds: ArrayLike) -> Array:
        return _evaluate(self, pick, jnp.asarray(x, dtype=float), jnp.asarray(sds, dtype=float))


@compiled
def _stationary_density(model: Formulas, x: ArrayLike) -> Array:
    return model.built.stationary().density(x)


@compiled
def _evaluate(
    fit: NonparametricFit, pick: Callable[[Curves], Curve], x: Array, sds: Array
) -> Array:
    if fit.code.ndim:
        return jax.vmap(lambda member: _evaluate(member, pick, x, sds))(fit)
    low, high = fit.interval
    known = (x >= low) & (x <= high) & (fit.code < int(Status.BAD_START))
    return jnp.where(known, pick(fit.estimate).shifted(x, sds), jnp.nan)


def _variance(estimate: Curves) -> Curve:
    return estimate.variance


def _drift(estimate: Curves) -> Curve:
    return estimate.drift


def _potential(estimate: Curves) -> Curve:
    drift, (low, high) = estimate.drift, estimate.interval
    nodes = jnp.linspace(low, high, 4 * _GRID)
    pieces = (drift.basis(nodes[1:]) + drift.basis(nodes[:-1])) * (nodes[1] - nodes[0]) / 2
    table = -jnp.cumulative_sum(pieces, axis=0, include_initial=True)
    table -= table[jnp.argmin(table @ drift.coefficients)]
    basis = jax.vmap(jnp.interp, in_axes=(None, None, 1), out_axes=-1)
    return Curve(lambda x: basis(x, nodes, table), drift.coefficients, drift.covariance)
