"""The contrast proper: a weighted L² distance between transition densities, noise known."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from ...numerics.newton import Matrix, Vector
from ...numerics.record import Record
from ...numerics.sandwich import flat_where_still
from ...numerics.stages import along
from ...series import Series
from ...transitions import Transition
from ...transitions.base import Characteristic
from ...transitions.generator import SpectralGrid
from ..parameters import ParameterSpace
from .spectrum import Field, Mass, Moments, covariance, deconvolve, spectrum_of
from .tuning import Nodes


class Curvature(NamedTuple):
    """A mean loss about a point. `pushes` is how far each numerical error moves its gradient."""

    value: Float[Array, ""]
    gradient: Vector
    stand_in: Matrix
    hessian: Matrix
    gradient_cov: Matrix
    pushes: Float[Array, "p errors"]


class Comparison(Record):
    """The data and the model, both on the contrast's nodes."""

    space: ParameterSpace
    series: Series
    nodes: Nodes
    moments: Moments
    transition: Transition

    def predicted(self, z: Vector) -> Characteristic:
        model, nodes = self.space.unpack(z)[0], self.nodes
        support, margin = model.support, 1e-6 * nodes.period
        low, high = support.clip(nodes.span, margin)
        grid = SpectralGrid.over(support, low, high, nodes.resolution.grid, margin=0.01)
        x = jnp.clip(nodes.x, low, high)
        return self.transition.characteristic(model, grid, x, nodes.times, nodes.v)

    def observed(self, z: Vector, moments: Moments) -> tuple[Array, Field]:
        return deconvolve(spectrum_of(moments, self.nodes), self.nodes, self.space.unpack(z)[1])


class Distance(NamedTuple):
    """`mass` and `joint` are the data, deconvolved once."""

    comparison: Comparison
    mass: Mass
    joint: Field

    def _between(self, psi: Field, mass: Array, joint: Field) -> Float[Array, ""]:
        integrand = (jnp.conj(psi) * (mass * psi - 2 * joint)).real
        return (self.comparison.nodes.weights * integrand).sum()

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

    def curvature(self, z: Vector) -> Curvature:
        comparison = self.comparison

        def loss(z: Vector, moments: Moments, doubts: Array) -> Float[Array, ""]:
            psi, errors = comparison.predicted(z)
            psi += sum(doubt * error for doubt, error in zip(doubts, errors, strict=False))
            return self._between(psi, *comparison.observed(z, moments))

        # One pass gives the gradient's response to the parameters, the data and the errors.
        gradients = jax.value_and_grad(loss, argnums=(0, 1, 2))
        (value, (gradient, _, _)), (_, (hessian, kernel, pushes)) = with_slopes(
            lambda z: gradients(z, comparison.moments, jnp.zeros(2)), z
        )
        slopes, bends = jax.jvp(comparison.space.slopes, (z,), (jnp.ones_like(z),))
        hessian -= jnp.diag(gradient * bends / slopes)
        gradient_cov = covariance(kernel, comparison.series, comparison.nodes)
        hessian = flat_where_still(hessian, gradient_cov)
        return Curvature(value, gradient, hessian, hessian, gradient_cov, pushes)


def flat_real(fields: Complex[Array, "count ..."]) -> Float[Array, "count entries"]:
    rows = fields.reshape(len(fields), -1)
    return jnp.concatenate([rows.real, rows.imag], axis=1)


def with_slopes(function: Any, z: Vector) -> tuple[Any, Any]:
    """A function's value, and its derivatives in `z` along a leading axis."""
    value, slopes = along(function, z, jnp.eye(len(z)))
    return value, jax.tree.map(
        lambda a, slope: jnp.zeros((len(z), *a.shape), a.dtype) if slope is None else slope,
        value,
        slopes,
    )
