import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxdiff.numerics import linear
from jaxdiff.numerics.sandwich import long_run_variance, sandwich
from jaxdiff.numerics.special import cos_sin, log_bessel_ive


def test_linear_algebra_matches_numpy():
    root = np.random.default_rng(0).normal(size=(6, 6))
    matrix = root @ root.T + np.eye(6)
    np.testing.assert_allclose(
        linear.solve_positive(jnp.array(matrix), root), np.linalg.solve(matrix, root)
    )
    np.testing.assert_allclose(linear.inverse(matrix + root), np.linalg.inv(matrix + root))
    np.testing.assert_allclose(
        linear.whitening(matrix), np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-12
    )
    assert np.isnan(linear.solve_positive(jnp.array(matrix - 3 * np.eye(6)), root)).any()


def test_long_run_variance_of_a_moving_average():
    white = np.random.default_rng(0).normal(size=(400, 1001, 1))
    scores = white[:, 1:] - 0.5 * white[:, :-1]
    found = jax.vmap(lambda s: long_run_variance(s - s.mean(0), 1000, 1))(scores)
    assert found.mean() / 1000 == pytest.approx(0.25, rel=0.04)


def test_a_flat_direction_is_named():
    hessian = jnp.array([[1.0, 2.0, 0.0], [2.0, 4.0, 0.0], [0.0, 0.0, 3.0]])
    assert sandwich(hessian, hessian / 100)[1].tolist() == [True, True, False]


def test_special_functions_match_scipy():
    angles = np.linspace(-50, 50, 1001)
    np.testing.assert_allclose(cos_sin(angles), [np.cos(angles), np.sin(angles)], atol=1e-13)
    z = np.append(np.geomspace(1e-2, 1e5, 30), np.linspace(10, 25, 16))
    for order in -0.9, 0.0, 7.0, 19.0, 60.0:
        expected = np.log(special.ive(order, z))
        np.testing.assert_allclose(log_bessel_ive(order, z), expected, rtol=0, atol=1e-11)
