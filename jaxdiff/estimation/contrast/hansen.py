"""The equations that a contrast leaves unused, as a test of the model."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...numerics.linear import solve_positive, whitening
from ...numerics.newton import Vector
from ...numerics.sandwich import lag_window
from ..pilot import Pilot
from .distance import Comparison, with_slopes
from .equations import by_lag, expected_slopes, spread

_DEGREES = (3, 2)  # of the polynomials in the state that probe the mean and the variance


def hansen_statistic(comparison: Comparison, pilot: Pilot, z: Vector) -> tuple[Array, Array, Array]:
    """Hansen's statistic, its degrees of freedom, and those of the covariance behind it.

    The equations ask whether the residuals' mean and variance depend on the state, at the first
    lag; and whether their slope is right at the others. A variance there would only repeat those.
    """
    psi, slopes = with_slopes(lambda z: comparison.predicted(z).value, z)
    nodes = comparison.nodes
    # Bounded, so that a few far observations do not carry the test.
    level = jnp.tanh((nodes.x - pilot.centre) / (2 * pilot.spread))
    probes = [(moment, power) for moment in (1, 2) for power in range(_DEGREES[moment - 1] + 1)]
    instruments = jnp.stack(
        [nodes.weights * (1j * nodes.v.values) ** m * level**k * psi for m, k in probes]
    )
    used = np.array(
        [[lag == 0 or probe == (1, 1) for lag in range(len(nodes.lags))] for probe in probes]
    ).ravel()

    values = by_lag(instruments, psi, *comparison.observed(z, comparison.moments)).ravel()[used]
    whiten = whitening(spread(comparison, z, psi, instruments, each_lag=True)[used][:, used])
    values = whiten @ values
    directions = expected_slopes(comparison, z, psi, slopes, instruments)[:, used] @ whiten.T
    # Take out whatever a change of the parameters could explain, however they were estimated.
    gram = directions @ directions.T
    projection = directions.T @ solve_positive(
        gram + jnp.diag(1e-9 * jnp.diag(gram) + 1e-250), directions
    )
    statistic = values @ (values - projection @ values)
    # The covariance is as good as one from this many independent blocks.
    blocks = comparison.series.count / sum(lag_window(comparison.series.count, nodes.memory))
    return statistic, len(values) - jnp.round(jnp.trace(projection)), blocks
