"""The contrast proper: a weighted L² distance between transition densities, noise known."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Complex, Float, Int

from ..estimating import Assessment, Criterion
from ..numerics.driver import Matrix, Vector
from ..numerics.linear import solve_positive
from ..parameters import ParameterSpace
from ..series import Series
from ..status import Status
from ..transitions import Transition
from ..transitions.backward import Grid
from ..transitions.base import Characteristic
from .summary import Field, Mass, Summary, covariance, deconvolve, spectrum_of
from .tuning import Nodes

_TOLERATED_SHIFT = 0.1  # standard errors by which a numerical error may move an estimate


class Comparison(eqx.Module):
    """The data and the model, both on the contrast's nodes."""

    space: ParameterSpace
    series: Series
    nodes: Nodes
    summary: Summary
    transition: Transition
    report: Any
    diverges: Bool[Array, ""]

    def predicted(self, z: Vector) -> Characteristic:
        model, nodes = self.space.unpack(z)[0], self.nodes
        support, margin = model.support, 1e-6 * nodes.period
        low, high = support.clip(nodes.span, margin)
        grid = Grid.over(support, low, high, nodes.resolution.grid, margin=0.01)
        x = jnp.clip(nodes.x, low, high)
        return self.transition.characteristic(model, grid, x, nodes.times, nodes.v)

    def observed(self, z: Vector, summary: Summary) -> tuple[Array, Field]:
        return deconvolve(spectrum_of(summary, self.nodes), self.nodes, self.space.unpack(z)[1])

    def verdict(
        self, hessian: Matrix, gradient_cov: Matrix, pushes: Float[Array, "p errors"]
    ) -> Int[Array, ""]:
        """The status, given how much each numerical error could change the gradient."""
        # Forced, since a gross numerical error can itself make the Hessian indefinite.
        inverse = solve_positive(hessian, jnp.eye(len(hessian)), force=True)
        shifts = inverse @ pushes / jnp.sqrt(jnp.diag(inverse @ gradient_cov @ inverse))[:, None]
        status = jnp.where(
            (jnp.abs(shifts) > _TOLERATED_SHIFT).any(), Status.UNRESOLVED, Status.CONVERGED
        )
        return jnp.where(self.diverges, Status.NO_CONTRAST, status)


class Distance(Criterion):
    comparison: Comparison
    mass: Mass
    joint: Field
    count: Array

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.count = comparison, comparison.series.count
        self.mass, self.joint = comparison.observed(
            jnp.zeros_like(comparison.space.origin), comparison.summary
        )

    def _between(self, psi: Field, mass: Array, joint: Field) -> Float[Array, ""]:
        return (
            self.comparison.nodes.weights * (jnp.conj(psi) * (mass * psi - 2 * joint)).real
        ).sum()

    def loss(self, z: Vector) -> Float[Array, ""]:
        return self._between(self.comparison.predicted(z).value, self.mass, self.joint)

    def local(self, z: Vector) -> tuple[Float[Array, ""], Vector, Matrix]:
        psi, slopes = with_slopes(lambda z: self.comparison.predicted(z).value, z)
        weights = self.comparison.nodes.weights
        # As real matrices: a matrix product keeps XLA from recomputing the slopes for each pair.
        columns = jnp.concatenate([self.mass * slopes, (self.mass * psi - self.joint)[None]])
        products = flat_real(slopes) @ flat_real(2 * weights * columns).T
        grad, gauss_newton = products[:, -1], products[:, :-1]
        return self._between(psi, self.mass, self.joint), grad, gauss_newton

    def assess(self, z: Vector, cov: str) -> Assessment:
        comparison = self.comparison

        def loss(z: Vector, summary: Summary, doubts: Array) -> Float[Array, ""]:
            psi, errors = comparison.predicted(z)
            psi += sum(doubt * error for doubt, error in zip(doubts, errors, strict=False))
            return self._between(psi, *comparison.observed(z, summary))

        # One pass gives the gradient's response to the parameters, the data and the errors.
        gradients = jax.grad(loss, argnums=(0, 1, 2))
        (gradient, _, _), (hessian, kernel, pushes) = with_slopes(
            lambda z: gradients(z, comparison.summary, jnp.zeros(2)), z
        )
        slopes, bends = jax.jvp(comparison.space.slopes, (z,), (jnp.ones_like(z),))
        hessian -= jnp.diag(gradient * bends / slopes)
        gradient_cov = covariance(kernel, comparison.series, comparison.nodes)
        status = comparison.verdict(hessian, gradient_cov, pushes)
        return Assessment(hessian, gradient_cov, status, comparison.report)


def flat_real(fields: Complex[Array, "count ..."]) -> Float[Array, "count entries"]:
    return jnp.concatenate(
        [part.reshape(len(fields), -1) for part in (fields.real, fields.imag)], 1
    )


def with_slopes(function: Any, z: Vector) -> tuple[Any, Any]:
    """A function's value, and its derivatives in `z` along a leading axis."""
    push = jax.vmap(lambda tangent: jax.jvp(function, (z,), (tangent,)), out_axes=(None, 0))
    return push(jnp.eye(len(z)))
