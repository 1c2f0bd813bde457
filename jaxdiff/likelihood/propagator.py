"""How a density on the grid moves in time."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..models import Diffusion
from ..numerics.linear import inverse
from ..numerics.quadrature import legendre_rule
from .span import Chart
from .window import Walls

Matrix = Float[Array, "nodes nodes"]

_POLE = 0.25  # of the L-stable approximation of order four in Hairer and Wanner's SDIRK4
_RESOLVENT_SERIES = np.linalg.solve(
    [[math.comb(k + n, n) * _POLE**n for k in range(5)] for n in range(5)],
    [1 / math.factorial(n) for n in range(5)],
)


def generator(model: Diffusion, walls: Walls, chart: Chart, to_density: Matrix) -> Matrix:
    """The generator. Both walls reflect: the flux through them is taken back out, weakly."""
    rule = legendre_rule(len(to_density))
    s = jnp.asarray(rule.nodes)
    x, (slope, bend) = chart.to_state(s), jax.jvp(chart.slope, (s,), (jnp.ones_like(s),))
    diffusion = (model.volatility_at(x) / slope) ** 2 / 2
    advection = (model.drift_at(x) - diffusion * bend) / slope - rule.derivative @ diffusion
    outward = jnp.array([-1.0, 1.0])
    if walls.exponents is not None:
        outward = outward * (jnp.abs(walls.exponents) < 1e-6)
        if model.support.high is not None:
            # On an interval the flux has one degree too many for the nodes, and a singular
            # weight would see the loss. The product rule avoids forming it.
            inner = jnp.diag(advection + rule.derivative @ diffusion)
            inner += diffusion[:, None] * rule.derivative
            inner -= to_density @ (rule.ends.T * outward * (rule.ends @ diffusion)) @ rule.ends
            return inner @ rule.derivative
    divergence = rule.derivative - to_density @ (rule.ends.T * outward) @ rule.ends
    return (jnp.diag(advection) + divergence * diffusion) @ rule.derivative


def exponentials(matrix: Matrix, halvings: int) -> Float[Array, "halvings+1 nodes nodes"]:
    """exp(matrix / 2^k), for k from `halvings` down to zero.

    The first is a polynomial in the resolvent, so the cost does not grow with the stiffness.
    """
    identity = jnp.eye(len(matrix))
    resolvent = inverse(identity - _POLE * matrix / 2**halvings)
    square, (a, b, c, d, e) = resolvent @ resolvent, _RESOLVENT_SERIES
    high = (c * identity + d * resolvent + e * square) @ square
    first = (a * identity + b * resolvent + high) @ resolvent
    rest = jax.lax.scan(lambda power, _: (power @ power,) * 2, first, length=halvings)[1]
    return jnp.concatenate([first[None], rest])
