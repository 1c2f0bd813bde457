"""The estimator of Schmisser (2012): lagged least squares on the squared changes of block means."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..numerics.linear import solve_positive
from ..numerics.record import Record, static
from ..numerics.splines import bspline_basis, refinement
from .blocks import Blocks, Observations, average
from .chunks import WIDTH, over_chunks
from .curve import Curve, Curves, Spaces
from .width import emergence

_CHUNK = 1024
_LONGEST_STEP = 4  # in typical steps; over a longer one the lagged block says little of the state
_DRIFT_KAPPA = 4.0


class BlockMeans(eqx.Module):
    """Schmisser's estimator of σ², and the same regression for the drift.

    It is quick, but biased unless a block is short against the dynamics and long against the
    noise, and its σ² may be negative.

    Args:
        size: Observations in a block. By default the theorem's: r^(1/2) for Theorem 2 and r^(2/3)
            for Theorem 3, where r is four times the noise's variance over a step's.
        degree: Of the splines, from 0 to 3.
        theorem: Whose penalty and block size to use: 2, for sub-Gaussian noise, or 3, for any.
        kappa: The penalty's constant.
        tail_ratio: v² / τ² in Theorem 2's penalty. The paper takes 2 for Gaussian noise, 3 for
            uniform and 2.5 for Laplace.
        max_level: The finest space has 2^max_level intervals.
        corrected: Use the exact factor for a finite block in place of 3/2, and an estimate of
            the noise variance that is free of diffusion; and leave out wild rows. `False` is the
            paper as printed, in which r is 1 / dt.
    """

    size: int | None = eqx.field(static=True, default=None)
    degree: int = eqx.field(static=True, default=1, kw_only=True)
    theorem: int = eqx.field(static=True, default=2, kw_only=True)
    kappa: Float[np.ndarray, ""] = eqx.field(default=13.0, converter=np.asarray, kw_only=True)
    tail_ratio: Float[np.ndarray, ""] = eqx.field(default=2.0, converter=np.asarray, kw_only=True)
    max_level: int = eqx.field(static=True, default=5, kw_only=True)
    corrected: bool = eqx.field(static=True, default=True, kw_only=True)

    def __check_init__(self) -> None:
        allowed = {"degree": range(4), "theorem": range(2, 4), "max_level": range(9)}
        for name, values in allowed.items():
            if getattr(self, name) not in values:
                raise ValueError(f"{name} = {getattr(self, name)!r}. Give one of {list(values)}.")
        if self.size is not None and not (self.size >= 1 and self.size == int(self.size)):
            raise ValueError(f"size = {self.size}. Give a count of observations, or None.")
        if not (self.kappa >= 0 and self.tail_ratio >= 0):
            raise ValueError("`kappa` and `tail_ratio` cannot be negative.")

    def estimate(
        self, data: Observations, noise_variance: Array | None, interval: Array | None
    ) -> Curves:
        # The theorems fix it up to a factor, in units in which σ and the noise are about one.
        size = emergence(data) if self.corrected else data.typical_gap() ** -0.5
        size **= 1 if self.theorem == 2 else 4 / 3
        size = jnp.clip(jnp.round(self.size or size), 1, len(data.rows)).astype(jnp.int32)
        if noise_variance is None:
            noise_variance = self._noise_variance(data)
        blocks = average(data, size)
        sample = blocks.sample()
        if interval is None:
            interval = sample[jnp.array([len(sample) // 40, -1 - len(sample) // 40])]
        basis = _Basis(interval, 2**self.max_level, self.degree)
        step = blocks.typical_gap()
        regression = _Regression(blocks, basis, size, step, noise_variance, self.corrected)

        sums = over_chunks(regression.sums, blocks.total, _CHUNK)
        inverses = _projections(sums.gram, self.max_level, self.degree)
        coefficients = jnp.einsum("mij,jr->rmi", inverses, sums.moments)
        explained = jnp.einsum("rmi,ir->rm", coefficients, sums.moments)
        contrast = (sums.squares[:, None] - explained) / sums.weight

        noise = self.tail_ratio * noise_variance / (size * step) if self.theorem == 2 else 0.0
        scales = jnp.stack(
            [
                _DRIFT_KAPPA * sums.squares[0] / sums.weight,
                self.kappa * (_variance_bound(sums) ** 2 + noise**2),
            ]
        )
        dimension = 2 ** jnp.arange(self.max_level + 1) + self.degree
        admitted = (dimension <= sums.weight / jnp.log(sums.weight) ** 2).at[0].set(True)
        penalty = jnp.where(admitted, scales[:, None] * dimension / sums.weight, jnp.inf)
        chosen = jnp.argmin(contrast + penalty, axis=1)

        best, bread = coefficients[jnp.arange(2), chosen], inverses[chosen]
        meat = over_chunks(lambda at: regression.meat(at, best), blocks.total, _CHUNK)
        covariance = bread @ meat @ bread
        return Curves(
            drift=Curve(basis, best[0], covariance[0]),
            variance=Curve(basis, best[1], covariance[1]),
            noise_variance=noise_variance,
            interval=jnp.clip(interval, *blocks.range()),
            extent=interval,
            size=size,
            sample=sample,
            steps=sums.inside,
            converged=jnp.isfinite(best).all(),
            spaces=Spaces(basis, coefficients[1], dimension, contrast[1], penalty[1], chosen[1]),
        )

    def _noise_variance(self, data: Observations) -> Float[Array, ""]:
        lag = int(self.corrected)

        def products(index: Array) -> tuple[Array, Array]:
            linked = jnp.isfinite(data.gap(index) + data.gap(index - lag))
            late, early = (data.value(at) - data.value(at - 1) for at in (index, index - lag))
            return jnp.sum(late * early, where=linked), linked.sum()

        mean = jnp.divide(*over_chunks(products, data.total, WIDTH))
        # Only the noise makes neighbouring changes correlated.
        return jnp.maximum(-mean, 0.0) if self.corrected else mean / 2


class _Basis(Record):
    """The finest space's splines. The spaces are nested, so every fit is written in these."""

    interval: Float[Array, " 2"]
    intervals: int = static()
    degree: int = static()

    def position(self, x: Array) -> Array:
        return (x - self.interval[0]) / (self.interval[1] - self.interval[0])

    def __call__(self, x: Array) -> Array:
        return bspline_basis(self.position(x), self.intervals, self.degree)


class _Sums(NamedTuple):
    """Sufficient statistics for both responses: the drift's, then the variance's."""

    gram: Float[Array, "k k"]
    moments: Float[Array, "k 2"]
    squares: Float[Array, " 2"]
    line_gram: Float[Array, "2 2"]
    line_moments: Float[Array, " 2"]
    weight: Float[Array, ""]
    inside: Array


class _Regression(NamedTuple):
    blocks: Blocks
    basis: _Basis
    size: Array
    step: Array
    noise_variance: Array
    corrected: bool

    def rows(self, index: Array) -> tuple[Array, Array, Array, Array]:
        # The loop stops XLA from working each row out again for every spline.
        return jax.lax.map(self._row, index, batch_size=_CHUNK // 2)

    def _row(self, index: Array) -> tuple[Array, Array, Array, Array]:
        """The lagged block, the two responses, the weight, and whether to regress on the row."""
        lagged, start, end = (self.blocks.take(index - lag) for lag in (2, 1, 0))
        usable = jnp.maximum(start.gap, end.gap) <= _LONGEST_STEP * self.step
        gap = jnp.where(usable, end.gap, self.step)
        change = end.value - start.value
        noise = self.noise_variance * (1 / start.members + 1 / end.members)
        # For whole blocks at a regular step, this is gap (2/3 + 1 / (3 size²)).
        exposure = gap - start.blur - end.blur if self.corrected else gap * 2 / 3
        responses = jnp.stack([change / gap, (change**2 - noise) / exposure], axis=-1)
        # Short steps and short blocks are noisier. Whole blocks at a regular step weigh one.
        fullness = jnp.minimum(start.members, end.members) / self.size
        weight = jnp.where(usable, jnp.minimum(gap / self.step * fullness, 1.0) ** 2, 0.0)
        inside = usable & (jnp.abs(self.basis.position(lagged.value) - 0.5) <= 0.5)
        return lagged.value, jnp.where(usable, responses, 0.0), weight, inside

    def sums(self, index: Array) -> _Sums:
        x, responses, weight, inside = self.rows(index)
        design = self.basis(x)
        line = bspline_basis(self.basis.position(x), 1, 1)
        weighted, weighted_line = (d.T * (weight * inside) for d in (design, line))
        return _Sums(
            gram=weighted @ design,
            moments=weighted @ responses,
            squares=weight @ responses**2,
            line_gram=weighted_line @ line,
            line_moments=weighted_line @ responses[:, 1],
            weight=weight.sum(),
            inside=inside.sum(),
        )

    def meat(self, index: Array, coefficients: Float[Array, "2 k"]) -> Float[Array, "2 k k"]:
        """The scores' covariance. Neighbours share a block, so lag one counts too."""
        x, responses, weight, inside = self.rows(index)
        design = self.basis(x)
        residuals = (responses.T - coefficients @ design.T) * weight * inside
        scores = residuals[..., None] * design
        half = scores.mT @ (scores / 2 + jnp.pad(scores[:, :-1], ((0, 0), (1, 0), (0, 0))))
        return half + half.mT


def _projections(gram: Array, max_level: int, degree: int) -> Float[Array, "spaces k k"]:
    """For each space, the matrix that takes the moments to least-squares coefficients."""
    embeddings = [np.eye(len(gram))]
    for level in reversed(range(max_level)):
        embeddings.insert(0, embeddings[0] @ refinement(2**level, degree))
    padded = jnp.array([np.pad(e, ((0, 0), (0, len(gram) - e.shape[1]))) for e in embeddings])
    # The ridge picks the smallest minimiser where a spline has no data.
    ridge = 1e-12 * jnp.trace(gram) * jnp.eye(len(gram))
    return padded @ jax.vmap(solve_positive)(padded.mT @ gram @ padded + ridge, padded.mT)


def _variance_bound(sums: _Sums) -> Float[Array, ""]:
    """The paper's generous σ₀²: twice the constant fit plus twice the top of the linear one."""
    constant = sums.line_moments.sum() / sums.line_gram.sum()
    return 2 * constant + 2 * solve_positive(sums.line_gram, sums.line_moments).max()
