"""The search on a loss whose minimum is known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxdiff.estimation.method import Assessment, Criterion, Information
from jaxdiff.estimation.search import search
from jaxdiff.numerics.optimise import ONE
from jaxdiff.series import Series, as_batch

COUNT = 1e6


class Problem(NamedTuple):
    start: np.ndarray
    series: Series = as_batch(np.zeros((1, 2000)), dt=1.0)
    powers: float = 0.0


class Resolution(NamedTuple):
    cost: int = 0


class Rosenbrock(Criterion):
    problem: Problem
    shift: jax.Array

    def local(self, z, active):
        def loss(z):
            return COUNT * ((self.shift.sum() - z[0]) ** 2 + 10 * (z[1] - z[0] ** 2) ** 2)

        return tuple(f(z[0])[None] for f in (loss, jax.grad(loss), jax.hessian(loss)))

    def information(self, z, active):
        value, gradient, hessian = self.local(z, active)
        return Information(value, gradient, hessian, hessian, hessian, np.ones(1))

    def first(self, z, active):
        return {Resolution(): active}

    def placed(self, resolution, z, active):
        return self

    def settled(self, z, active):
        return self

    def assess(self, minimum, active, wanted, free=True):
        return Assessment(self.information(minimum.z, active), np.zeros(1, int), None), {}


@pytest.mark.parametrize("optimizer", [None, optax.lbfgs(), optax.adam(0.03)])
def test_minimum_and_its_derivative(optimizer):
    def solution(shift):
        criterion = Rosenbrock(Problem(np.array([[-1.0, 2.0]])), shift)
        return search(criterion, ONE, optimizer).minimum.z[0]

    z, slope = jax.jit(lambda shift: jax.jvp(solution, (shift,), (jnp.ones(1),)))(np.array([1.5]))
    np.testing.assert_allclose([*z, *slope], [1.5, 2.25, 1.0, 3.0], rtol=1e-6)


def test_an_infeasible_start_stops_at_once():
    criterion = Rosenbrock(Problem(np.zeros((1, 2))), np.array([np.nan]))
    minimum = search(criterion, ONE).minimum
    assert (minimum.steps.item(), minimum.converged.item()) == (1, False)
