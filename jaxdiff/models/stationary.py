"""The stationary law of any scalar diffusion, in any units."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from ..numerics.quadrature import integrate
from ..numerics.tracing import frozen
from .domain import Domain

_NODES = 769
_ZOOMS = 4
_NEGLIGIBLE = 30.0  # a drop in log-density beyond which mass is ignored

Curve = Callable[[Float[Array, "..."]], Float[Array, "..."]]


class _Speed(eqx.Module):
    """The speed measure exp(∫2b/σ²)/σ², in the coordinate that maps the domain to the line."""

    drift: Curve
    volatility: Curve
    domain: Domain

    def rise(self, start: Array, stop: Array, nodes: int) -> Array:
        def slope(t: Array) -> Array:
            x = self.domain.from_line(t)
            return 2 * self.drift(x) / self.volatility(x) ** 2 * self.domain.line_slope(t)

        return integrate(slope, start, stop, nodes)

    def tabulate(self, span: Float[Array, " 4"]) -> tuple[Array, Array, Array]:
        """Nodes, even near the centre and geometric far out; ∫2b/σ²; each node's log-mass."""
        low, high, centre, width = span
        first, last = jnp.arcsinh((jnp.array([low, high]) - centre) / width)
        s = jnp.linspace(first, last, _NODES)
        t = centre + width * jnp.sinh(s)
        # Clipping keeps cliffs far from the mass from rounding away the slopes near it.
        rises = jnp.clip(jnp.nan_to_num(self.rise(t[:-1], t[1:], 2)), -1e3, 1e3)
        exponent = jnp.cumulative_sum(rises, include_initial=True)
        lengths = self.domain.line_slope(t) * width * jnp.cosh(s) * (s[1] - s[0])
        mass = exponent + jnp.log(lengths) - 2 * jnp.log(self.volatility(self.domain.from_line(t)))
        return t, exponent, jnp.where(jnp.isfinite(mass), mass, -jnp.inf)

    def locate(self) -> Float[Array, " 4"]:
        """Zoom from all that floats can hold onto where the mass is."""

        def zoom(_: int, span: Array) -> Array:
            t, _exponent, mass = self.tabulate(span)

            def bracket(drop: float) -> tuple[Array, Array]:
                inside = mass > mass.max() - drop
                first, last = jnp.argmax(inside), _NODES - 1 - jnp.argmax(inside[::-1])
                return t[jnp.maximum(first - 1, 0)], t[jnp.minimum(last + 1, _NODES - 1)]

            left, right = bracket(2.0)
            return jnp.array([*bracket(_NEGLIGIBLE), (left + right) / 2, (right - left) / 2])

        reach, width = (1e30, 1e-30) if self.domain.is_line else (92.0, 100.0)
        return jax.lax.fori_loop(0, _ZOOMS, zoom, jnp.array([-reach, reach, 0.0, width]))


class StationaryLaw(eqx.Module):
    """The law that a diffusion settles to. Where there is none, every value is NaN.

    Attributes:
        exists: Whether the diffusion has a stationary law.
        nodes: Increasing states that cover its mass.
        weights: The probability of each node, for expectations.
    """

    exists: Bool[Array, ""]
    nodes: Float[Array, " nodes"]
    weights: Float[Array, " nodes"]
    _speed: _Speed
    _line: Float[Array, " nodes"]
    _exponent: Float[Array, " nodes"]

    def __init__(self, drift: Curve, volatility: Curve, domain: Domain) -> None:
        self._speed = _Speed(drift, volatility, domain)
        self._line, exponent, mass = self._speed.tabulate(frozen(self._speed).locate())
        finite = jnp.isfinite(mass)
        ends = mass[jnp.argmax(finite)], mass[::-1][jnp.argmax(finite[::-1])]
        self.exists = jnp.maximum(*ends) < mass.max() - 6
        total = jnp.where(self.exists, logsumexp(mass), jnp.nan)
        self.nodes = domain.from_line(self._line)
        self.weights = jnp.exp(mass - total)
        self._exponent = exponent - total

    def expectation(self, function: Curve) -> Float[Array, ""]:
        """The mean of an elementwise function of the state."""
        return self.weights @ function(self.nodes)

    @property
    def mean(self) -> Float[Array, ""]:
        """The mean."""
        return self.weights @ self.nodes

    @property
    def sd(self) -> Float[Array, ""]:
        """The standard deviation."""
        return jnp.sqrt(self.weights @ (self.nodes - self.mean) ** 2)

    def log_density(self, x: ArrayLike) -> Float[Array, "..."]:
        """The logarithm of the density."""
        inside = self._speed.domain.contains(x)
        x = jnp.where(inside, x, self.nodes[_NODES // 2])
        t = self._speed.domain.to_line(x)
        near = jnp.minimum(jnp.searchsorted(self._line, t), _NODES - 1)
        exponent = self._exponent[near] + self._speed.rise(self._line[near], t, 8)
        return jnp.where(inside, exponent - 2 * jnp.log(self._speed.volatility(x)), -jnp.inf)

    def density(self, x: ArrayLike) -> Float[Array, "..."]:
        """The density."""
        return jnp.exp(self.log_density(x))

    @property
    def _levels(self) -> Float[Array, " nodes"]:
        return jnp.cumsum(self.weights) - self.weights / 2

    def cdf(self, x: ArrayLike) -> Float[Array, "..."]:
        """The distribution function."""
        scale = self.nodes[_NODES // 2 + 1] - self.nodes[_NODES // 2]  # interp assumes O(1) gaps
        return jnp.interp(x / scale, self.nodes / scale, self._levels, left=0.0, right=1.0)

    def quantile(self, p: ArrayLike) -> Float[Array, "..."]:
        """The inverse of the distribution function."""
        x = self._speed.domain.from_line(jnp.interp(p, self._levels, self._line))
        return jnp.where(self.exists, x, jnp.nan)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Independent draws."""
        return self.quantile(jax.random.uniform(key, shape))
