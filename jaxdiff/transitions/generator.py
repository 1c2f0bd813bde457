"""Kolmogorov's backward equation for functions of the increment, on a spectral grid.

With U the Lamperti transform and F a potential whose slope in U is the "twist" w, the function
G(u, t) = E[exp(F(U_t) - F(u)) | U_0 = u] solves dG/dt = (∂ + w)²G/2 + μ(∂ + w)G. It is as smooth
in u as the drift is, however short the time, so a few nodes serve at any sampling frequency.
"""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact

from ..models import Diffusion
from ..models.domain import SIDES, Domain
from ..numerics.linear import inverse
from ..numerics.quadrature import Legendre, legendre_rule
from ..numerics.record import Record, static

_TERMS = 10  # powers of the resolvent in the exponential
_MATCHED = 6  # of which this many match its Taylor series
_STEPS = 7.0  # the longest time, in units of the resolvent's step
_RELEASE = 6.0  # how soon an inward drift frees a cut from its condition
_STEEPEST = 30.0  # drift is capped where it crosses this many nodes while diffusion crosses one


class SpectralGrid(Record):
    """Gauss–Legendre nodes on an interval of the domain's chart."""

    domain: Domain
    ends: Float[Array, " 2"]
    size: int = static()

    @classmethod
    def over(
        cls, domain: Domain, low: Array, high: Array, size: int, margin: ArrayLike = 0.0
    ) -> Self:
        """Cover [low, high], and a `margin` of its length each side as far as the domain goes."""
        ends = domain.to_chart(jnp.stack([low, high]))
        ends = ends + margin * (ends[1] - ends[0]) * SIDES
        return cls(domain, jnp.clip(ends, *domain.chart_ends), size)

    @property
    def rule(self) -> Legendre:
        return legendre_rule(self.size)

    @property
    def substeps(self) -> int:
        """As many steps in time as match the accuracy in space."""
        return max(self.size // 16, 1)

    @property
    def x(self) -> Float[Array, " nodes"]:
        return self.domain.from_chart(self.ends[0] + self._half * (self.rule.nodes + 1))

    @property
    def _half(self) -> Float[Array, ""]:
        return (self.ends[1] - self.ends[0]) / 2

    def _position(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        return (self.domain.to_chart(x) - self.ends[0]) / self._half - 1

    def covers(self, x: Float[Array, "..."]) -> Bool[Array, "..."]:
        return jnp.abs(self._position(x)) <= 1

    def stretch_at(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        """dx/dξ, where ξ is the rule's own coordinate."""
        return self.domain.chart_slope(self.domain.to_chart(x)) * self._half

    @property
    def stretch(self) -> Float[Array, " nodes"]:
        return self.stretch_at(self.x)

    def interpolation(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape nodes"]:
        """The matrix from values at the nodes to values at `x`, constant beyond the ends."""
        return self.rule.interpolation(jnp.clip(self._position(x), -1.0, 1.0))

    def finest_part(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape nodes"]:
        """Like `interpolation`, for the two highest modes alone: a measure of the error."""
        return self.interpolation(x) @ (self.rule.from_modes[:, -2:] @ self.rule.to_modes[-2:])


class Generator(NamedTuple):
    """The pieces of the twisted generator, as matrices on a grid's nodes.

    Attributes:
        matrix: The generator itself, with no flux of G through the grid's ends.
        slope: The derivative in the Lamperti transform.
        drift: The Lamperti transform's drift.
        wall: What an end of the domain adds for each unit of twist, so that it reflects.
    """

    matrix: Float[Array, "nodes nodes"]
    slope: Float[Array, "nodes nodes"]
    drift: Float[Array, " nodes"]
    wall: Float[Array, "nodes nodes"]

    def twisted(self, twist: Inexact[Array, " nodes"]) -> Inexact[Array, "nodes nodes"]:
        local = twist * self.drift + (twist**2 + self.slope @ twist) / 2
        return self.matrix + twist[:, None] * self.slope + self.wall * twist + jnp.diag(local)


def generator(model: Diffusion, grid: SpectralGrid) -> Generator:
    rule, x = grid.rule, grid.x
    speed = model.volatility_at(x) / grid.stretch
    steepest = _STEEPEST * speed / rule.weights
    drift = jnp.clip(model.unit_drift(x), -steepest, steepest)
    # The ends' conditions are imposed weakly, so the model is never evaluated on its boundary.
    at_wall, end_speed = grid.ends == grid.domain.chart_ends, rule.ends @ speed
    # A cut that the drift leads away from needs no condition; one would only ring.
    inflow = -SIDES * drift[np.array([0, -1])] / speed[np.array([0, -1])] * rule.weights[0]
    strength = jnp.where(at_wall, 1.0, jnp.exp(-((_RELEASE * jnp.maximum(inflow, 0.0)) ** 2)))
    lifts = (rule.ends / rule.weights)[:, :, None] * rule.ends[:, None, :]
    penalties = -(SIDES * strength * end_speed / 2)[:, None, None] * lifts
    slope = speed[:, None] * rule.derivative
    matrix = (slope / 2 + penalties.sum(0)) @ slope + drift[:, None] * slope
    return Generator(matrix, slope, drift, jnp.where(at_wall[:, None, None], penalties, 0.0).sum(0))


@functools.cache
def _remainder_fit() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points q in (0, 1); a least-squares fit of the high powers there; q's powers in 1 - q."""
    q = np.sin(np.linspace(0, np.pi / 2, 66)[1:-1]) ** 2
    weights = np.sqrt(1 - q) + 0.02  # fast modes are hardly excited
    fit = np.linalg.pinv(weights[:, None] * q[:, None] ** np.arange(_MATCHED, _TERMS + 1)) * weights
    powers = [
        np.pad(np.polynomial.polynomial.polypow([1, -1], j), (0, _TERMS - j))
        for j in range(_TERMS + 1)
    ]
    return q, fit, np.array(powers)


def resolvent_weights(steps: Float[Array, " times"]) -> Float[Array, "times terms"]:
    """The a_j in exp(steps A) ≈ Σ a_j (1 - A)^-j, for A with its spectrum left of zero.

    One matrix inverse then serves every time, however stiff A is, at a cost fixed in advance.
    """
    q, fit, to_resolvent = _remainder_fit()
    # In q = 1 - 1/(1 - A), the Taylor coefficients are Laguerre polynomials.
    taylor = [jnp.ones_like(steps), -steps]
    for j in range(1, _MATCHED - 1):
        taylor.append(((2 * j - steps) * taylor[j] - (j - 1) * taylor[j - 1]) / (j + 1))
    low = jnp.stack(taylor[1:], axis=1)
    remainder = (
        jnp.expm1(-steps[:, None] * q / (1 - q)) - low @ q ** np.arange(1, _MATCHED)[:, None]
    )
    return jnp.column_stack([taylor[0], low, remainder @ fit.T]) @ to_resolvent


def hermite_coefficients(
    model: Diffusion,
    grid: SpectralGrid,
    times: Float[Array, " times"],
    order: int,
    substeps: int = 1,
) -> Float[Array, "times nodes order"]:
    """η_k = E[He_k((U_t - u)/√t)] / k! for k = 1 to `order`, from each node.

    They are the powers of a constant twist in G, each driven by the one before. All orders
    advance together, order k running k - 1 resolvents behind the first. In one sub-step, good
    to about 1e-4, the times share that work; with more, each has its own.
    """
    if substeps > 1 and len(times) > 1:
        return jax.vmap(lambda t: hermite_coefficients(model, grid, t[None], order, substeps)[0])(
            times
        )
    parts, step = generator(model, grid), times.max() / (_STEPS * substeps)
    resolvent = inverse(jnp.eye(grid.size) - step * parts.matrix)
    coupling = jnp.sqrt(step) * (parts.slope + parts.wall + jnp.diag(parts.drift))
    both = jnp.concatenate([resolvent, resolvent @ coupling], axis=1)
    weights = resolvent_weights(times / (step * substeps))
    power = np.arange(1, _TERMS + order)[:, None] - np.arange(order)
    staggered = jnp.where(
        (power > 0) & (power <= _TERMS), weights[:, np.clip(power, 0, _TERMS)], 0.0
    )

    def advance(carry: tuple[Array, Array], inputs: Any) -> tuple[tuple[Array, Array], None]:
        (state, total), (started, weight) = carry, inputs
        below = jnp.column_stack([jnp.ones(grid.size), state[:, :-1]])
        moved = both @ jnp.concatenate([state, below])
        # In a single sub-step, the orders not yet started are zero and stay so unaided.
        state = moved if substeps == 1 else jnp.where(started, moved, state)
        return (state, total + weight[:, None] * state), None

    def substep(_: int, start: Array) -> Array:
        carry = (start[0], weights[:, :1, None] * start)
        return jax.lax.scan(advance, carry, (power > 0, staggered.swapaxes(0, 1)))[0][1]

    start = jnp.zeros((len(times), grid.size, order))
    scaled = substep(0, start) if substeps == 1 else jax.lax.fori_loop(0, substeps, substep, start)
    return scaled * jnp.sqrt(step / times)[:, None, None] ** np.arange(1, order + 1)


def resolvent_exponential(
    matrix: Inexact[Array, "n n"], vector: Inexact[Array, " n"], substeps: int
) -> Inexact[Array, " n"]:
    """exp(matrix) @ vector."""
    resolvent = inverse(jnp.eye(len(vector)) - matrix / (substeps * _STEPS))
    weights = resolvent_weights(jnp.array([_STEPS]))[0, ::-1]

    def substep(start: Array, _: None) -> tuple[Array, None]:
        def horner(total: Array, weight: Array) -> tuple[Array, None]:
            return (resolvent * total).sum(-1) + weight * start, None

        return jax.lax.scan(horner, jnp.zeros_like(start), weights)[0], None

    return jax.lax.scan(substep, vector, length=substeps)[0]


def increment_characteristic(
    model: Diffusion, grid: SpectralGrid, v: Float[Array, ""], time: Float[Array, ""]
) -> Inexact[Array, " nodes"]:
    """E[exp(iv(X_t - x))] from each node."""
    twisted = generator(model, grid).twisted(1j * v * model.volatility_at(grid.x))
    return resolvent_exponential(time * twisted, jnp.ones(grid.size, complex), 2 * grid.substeps)


def reach(model: Diffusion, x0: Float[Array, "#2"], time: Float[Array, ""]) -> Float[Array, " 2"]:
    """The interval that the state leaves within `time` with a probability of about exp(-25).

    It follows the likeliest escape each way until the time or the action runs out. `x0` is
    one start, or one for each way.
    """
    action, direction = 25.0, SIDES

    def march(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, left, spent = state
        drift = direction * model.unit_drift(x)
        against = jnp.maximum(-drift, 0.0)
        surplus = jnp.hypot(against, jnp.sqrt(2 * action / time))
        speed = jnp.maximum(drift, 0.0) + surplus
        # Where the drift opposes, even a slow escape costs twice the potential climbed.
        du = jnp.minimum(speed * jnp.minimum(left, time / 32), 0.5 / against)
        du = jnp.where(spent < action, jnp.minimum(du, jnp.sqrt(time)), 0.0)
        moved = model.lamperti_step(x, direction * du)
        moved = jnp.where(jnp.isfinite(moved) & (du > 0), moved, x)
        return moved, left - du / speed, spent + 2 * against * du

    return jax.lax.fori_loop(0, 96, march, (jnp.full(2, x0), jnp.full(2, time), jnp.zeros(2)))[0]
