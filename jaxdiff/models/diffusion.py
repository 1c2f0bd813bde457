"""The base class of models, and all that follows from a drift and a volatility."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..fields import Parametrised
from ..numerics.fingerprint import degrees, trace
from ..numerics.quadrature import integrate, runge_kutta
from .domain import Domain, from_line, to_line
from .laws import Law
from .stationary import StationaryLaw

Scalar = Float[Array, ""]


def _elementwise(formula: Callable[[Scalar], ArrayLike], x: ArrayLike) -> Float[Array, "..."]:
    x = jnp.asarray(x, dtype=float)
    values = jax.vmap(lambda point: jnp.asarray(formula(point), dtype=float))(x.ravel())
    return values.reshape(x.shape)


class Diffusion(Parametrised):
    """A scalar diffusion dX = b(X) dt + σ(X) dW.

    Subclass it, declare the parameters as fields, and write `drift` and `volatility` for a
    single state with `jax.numpy`. The library derives the rest.

    Attributes:
        domain: The open interval that the state lives in, as a class attribute or a property.
            The real line by default. An end that the state can reach reflects it.
        equation: The model as text, for summaries. Optional.
    """

    domain: ClassVar[Any] = (-math.inf, math.inf)
    equation: ClassVar[str] = "dX = drift(X) dt + volatility(X) dW"
    is_linear: ClassVar[bool] = False  # whether `transition_law` is normal

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A parent's closed form does not hold for new formulas.
        if {"drift", "volatility", "domain"} & vars(cls).keys():
            for name in {"transition_law", "is_linear", "equation"} - vars(cls).keys():
                setattr(cls, name, vars(Diffusion)[name])

    @abc.abstractmethod
    def drift(self, x: Scalar) -> Scalar:
        """b(x), for a single state."""

    @abc.abstractmethod
    def volatility(self, x: Scalar) -> Scalar:
        """σ(x), for a single state: a standard deviation per root unit of time."""

    def transition_law(self, x0: Float[Array, "..."], dt: Float[Array, "..."]) -> Law | None:
        """The law of the state `dt` after `x0`, where it has a closed form."""
        return None

    @property
    def has_closed_form(self) -> bool:
        """Whether the transition law is known."""
        return type(self).transition_law is not Diffusion.transition_law

    @property
    def support(self) -> Domain:
        return Domain.between(*self.domain)

    def drift_at(self, x: ArrayLike) -> Float[Array, "..."]:
        """b at an array of states."""
        return _elementwise(self.drift, x)

    def volatility_at(self, x: ArrayLike) -> Float[Array, "..."]:
        """σ at an array of states."""
        return jnp.abs(_elementwise(self.volatility, x))

    @property
    def has_constant_volatility(self) -> bool:
        """Whether the formula for σ never reads the state."""
        return degrees(trace(self.volatility, np.ones(())).jaxpr, [1]) == [0]

    def formulas(self, x: Scalar) -> Any:
        law = self.transition_law(x, x) if self._overrides("transition_law") else None
        return jnp.asarray(self.drift(x)), jnp.asarray(self.volatility(x)), self.support.ends, law

    def unit_drift(self, x: ArrayLike) -> Float[Array, "..."]:
        """b/σ - σ'/2: the drift of the Lamperti transform while the state is at `x`."""
        x = jnp.asarray(x, dtype=float)
        volatility, slope = jax.jvp(self.volatility_at, (x,), (jnp.ones_like(x),))
        return self.drift_at(x) / volatility - slope / 2

    def lamperti(self, x: ArrayLike, x0: ArrayLike | None = None) -> Float[Array, "..."]:
        """The integral of 1/σ from `x0` to `x`, under which the volatility is one.

        By default `x0` is zero on the line, one unit inside a half-line, or an interval's middle.
        """
        ends, x, x0 = self.support.ends, jnp.asarray(x, dtype=float), self._reference(x0)
        if self.has_constant_volatility:
            return (x - x0) / self.volatility_at(x0)

        def slope(t: Array) -> Array:
            state, stretch = from_line(ends, t)
            return stretch / self.volatility_at(state)

        return integrate(slope, to_line(ends, x0), to_line(ends, x), 48)

    def inverse_lamperti(self, u: ArrayLike, x0: ArrayLike | None = None) -> Float[Array, "..."]:
        """The state whose `lamperti` transform is `u`."""
        u, x0 = jnp.broadcast_arrays(jnp.asarray(u, dtype=float), self._reference(x0))
        x = jax.lax.fori_loop(0, 32, lambda _, x: self.lamperti_step(x, u / 32), x0)
        return jax.lax.fori_loop(
            0, 4, lambda _, x: self.lamperti_step(x, u - self.lamperti(x, x0)), x
        )

    def lamperti_step(self, x: Float[Array, "..."], du: ArrayLike) -> Float[Array, "..."]:
        """Move `x` by a short `du` of the Lamperti transform, never leaving the domain."""
        if self.has_constant_volatility:
            return x + self.volatility_at(x) * du
        support = self.support
        margin = jnp.maximum(1e-3 * support.clearance(x), 1e-100)

        moved = runge_kutta(lambda point: self.volatility_at(support.clip(point, margin)), x, du)
        return support.clip(moved, margin)

    def stationary(self) -> StationaryLaw:
        """The stationary law: its `density`, `cdf`, `quantile`, `mean`, `sd` and `sample`."""
        return StationaryLaw.of(self)

    def _reference(self, x0: ArrayLike | None) -> Float[Array, "..."]:
        return jnp.asarray(
            from_line(self.support.ends, np.zeros(()))[0] if x0 is None else x0, float
        )
