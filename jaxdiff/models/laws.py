"""Transition laws that are known in closed form."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Complex, Float, PRNGKeyArray

from ..numerics.special import exprel, log_bessel_ive


class Law(eqx.Module):
    """The law of the state one step after a given start."""

    @abc.abstractmethod
    def log_density(self, x: Float[Array, "..."]) -> Float[Array, "..."]: ...

    @abc.abstractmethod
    def innovations(self, key: PRNGKeyArray, count: int) -> Float[Array, "count ..."]:
        """Random inputs to `advance`. They do not depend on the start, so come in one block."""

    @abc.abstractmethod
    def advance(self, innovation: Float[Array, "..."]) -> Float[Array, ""]: ...

    def characteristic_function(self, v: Float[Array, "..."]) -> Complex[Array, "..."] | None:
        return None


class NormalLaw(Law):
    mean: Float[Array, "..."]
    variance: Float[Array, "..."]

    def log_density(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        return norm.logpdf(x, self.mean, jnp.sqrt(self.variance))

    def innovations(self, key: PRNGKeyArray, count: int) -> Float[Array, " count"]:
        return jax.random.normal(key, (count,))

    def advance(self, innovation: Float[Array, ""]) -> Float[Array, ""]:
        return self.mean + jnp.sqrt(self.variance) * innovation

    def characteristic_function(self, v: Float[Array, "..."]) -> Complex[Array, "..."]:
        return jnp.exp(1j * v * self.mean - v**2 * self.variance / 2)


class ChiSquareLaw(Law):
    """`scale` times a non-central chi-square variable."""

    df: Float[Array, ""]
    noncentrality: Float[Array, "..."]
    scale: Float[Array, "..."]

    def log_density(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        q, order = jnp.where(x > 0, x / self.scale, 1.0), self.df / 2 - 1
        log_density = (
            order / 2 * jnp.log(q / self.noncentrality)
            - (jnp.sqrt(q) - jnp.sqrt(self.noncentrality)) ** 2 / 2
            + log_bessel_ive(order, jnp.sqrt(q * self.noncentrality))
            - jnp.log(2 * self.scale)
        )
        return jnp.where(x > 0, log_density, -jnp.inf)

    def innovations(self, key: PRNGKeyArray, count: int) -> Float[Array, "count 4"]:
        keys = jax.random.split(key, 3)
        central = 2 * jax.random.gamma(keys[0], self.df / 2, (count,))
        arrival = 2 * jax.random.exponential(keys[1], (count,))
        return jnp.column_stack([central, arrival, jax.random.normal(keys[2], (count, 2))])

    def advance(self, innovation: Float[Array, " 4"]) -> Float[Array, ""]:
        # The Poisson mixture, split at its first arrival: what follows it is non-central with
        # two degrees of freedom. Unlike the usual split, this holds for df <= 1 too.
        central, arrival, along, across = innovation
        left = self.noncentrality - arrival
        rest = (along + jnp.sqrt(jnp.where(left > 0, left, 1.0))) ** 2 + across**2
        return jnp.maximum(self.scale * (central + jnp.where(left > 0, rest, 0.0)), 1e-300)

    def characteristic_function(self, v: Float[Array, "..."]) -> Complex[Array, "..."]:
        w = 1j * v * self.scale
        return jnp.exp(self.noncentrality * w / (1 - 2 * w) - self.df / 2 * jnp.log(1 - 2 * w))


def square_root_law(rate: Array, inflow: Array, sigma: Array, x0: Array, dt: Array) -> ChiSquareLaw:
    """The transition law of dX = (inflow - rate X) dt + sigma √X dW."""
    scale = sigma**2 * dt * exprel(-rate * dt) / 4
    return ChiSquareLaw(4 * inflow / sigma**2, x0 * jnp.exp(-rate * dt) / scale, scale)


class MappedLaw(Law):
    """The law of a positive variable whose image under a monotone map has the law `base`."""

    base: Law

    @abc.abstractmethod
    def to_base(self, x: Float[Array, "..."]) -> Float[Array, "..."]: ...

    @abc.abstractmethod
    def from_base(self, x: Float[Array, "..."]) -> Float[Array, "..."]: ...

    def log_density(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        safe = jnp.where(x > 0, x, 1.0)
        image, slope = jax.jvp(self.to_base, (safe,), (jnp.ones_like(safe),))
        return jnp.where(x > 0, self.base.log_density(image) + jnp.log(jnp.abs(slope)), -jnp.inf)

    def innovations(self, key: PRNGKeyArray, count: int) -> Float[Array, "count ..."]:
        return self.base.innovations(key, count)

    def advance(self, innovation: Float[Array, "..."]) -> Float[Array, ""]:
        return self.from_base(self.base.advance(innovation))


class ExponentialLaw(MappedLaw):
    def to_base(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        return jnp.log(x)

    def from_base(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        return jnp.exp(x)


class ReciprocalLaw(MappedLaw):
    def to_base(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        return 1 / x

    from_base = to_base
