"""The result of a fit."""

import dataclasses
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.special import ndtri

from ..estimating import Method
from ..models import Diffusion
from ..noise import Noise
from ..numerics.batching import take
from ..numerics.tracing import is_traced
from ..parameters import NOISE_SD, ParameterSpace
from ..series import Labels, Series
from ..status import Status

_STATUSES = np.array(list(Status), dtype=object)


class Fit(eqx.Module):
    """Estimates with their uncertainty. From `fit_each`, every array has a leading axis.

    Attributes:
        names: The free parameters, in declaration order with the noise last.
        estimate: Their values.
        cov: Their covariance.
        code: The `status`, as an integer.
        method: The method, with the choices that it made from the data.
        loglik: The log-likelihood; `None` for a contrast.
        count: The number of observations used.
        steps: The number of steps that the optimiser took.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    estimate: Float[Array, "*batch p"]
    cov: Float[Array, "*batch p p"]
    code: Int[Array, "*batch"]
    method: Method
    loglik: Float[Array, "*batch"] | None
    count: Int[Array, "*batch"]
    steps: Int[Array, "*batch"]
    edge_se: Float[Array, "*batch"]
    undetermined: Bool[Array, "*batch p"]
    space: ParameterSpace
    series: Series | None = None
    labels: Labels = eqx.field(static=True, default=Labels())
    cov_kind: str | None = eqx.field(static=True, default=None)

    def __getitem__(self, index: Any) -> Self:
        """One member of a batch, or several."""
        if np.ndim(self.code) == 0 or isinstance(index, str):
            raise TypeError("Only a batch is indexed, by position. For an estimate, use `params`.")
        return dataclasses.replace(take(self, index), labels=self.labels.select(index))

    @property
    def _xp(self) -> Any:
        return jnp if is_traced(self.estimate, self.cov) else np

    def _by_name(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.names, self._xp.moveaxis(values, -1, 0), strict=True))

    @property
    def status(self) -> Any:
        """A `Status`, or an array of them. Under tracing, their integer codes."""
        return self.code if is_traced(self.code) else _STATUSES[np.asarray(self.code)]

    @property
    def converged(self) -> Bool[Array, "*batch"]:
        """Whether the estimates and their intervals can be used."""
        return self.code <= int(Status.WEAK_NOISE)

    @property
    def unidentified(self) -> tuple[str, ...]:
        """The parameters that the data do not determine, in any member of a batch."""
        flags = np.reshape(self.undetermined, (-1, len(self.names))).any(axis=0)
        return tuple(name for name, flag in zip(self.names, flags, strict=True) if flag)

    @property
    def params(self) -> dict[str, Any]:
        """The estimates, by name."""
        return self._by_name(self.estimate)

    @property
    def std_err(self) -> dict[str, Any]:
        """The standard errors, by name. A noise level at zero has none: see `conf_int`."""
        return self._by_name(self._xp.sqrt(self._xp.abs(self.cov.diagonal(0, -2, -1))))

    def conf_int(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """Normal intervals, by name, cut to each parameter's range.

        That of the noise level is normal for its square, so it reaches zero where the data allow
        no noise at all. For an estimate at zero it is one-sided.
        """
        if not 0 < level < 1:
            raise ValueError(f"level = {level}: give a probability, such as 0.95.")
        xp, errors, intervals = self._xp, self.std_err, {}
        for (name, value), span in zip(self.params.items(), self.space.ranges, strict=True):
            half = ndtri((1 + level) / 2) * errors[name]
            low, high = value - half, value + half
            if name == NOISE_SD:
                half = xp.where(value == 0, ndtri((1 + level) / 2) * self.edge_se, 2 * value * half)
                low, high = xp.sqrt(xp.maximum(value**2 - half, 0)), xp.sqrt(value**2 + half)
            intervals[name] = (xp.maximum(low, span.low), xp.minimum(high, span.high))
        return intervals

    @property
    def model(self) -> Diffusion:
        """The fitted model."""
        return self.space.build(self.estimate)[0]

    @property
    def noise(self) -> Noise | None:
        """The noise law, with its given or estimated values."""
        return self.space.build(self.estimate)[1]

    @property
    def aic(self) -> Float[Array, "*batch"] | None:
        """Akaike's criterion; `None` for a contrast."""
        return None if self.loglik is None else 2 * len(self.names) - 2 * self.loglik

    @property
    def bic(self) -> Float[Array, "*batch"] | None:
        """Schwarz's criterion; `None` for a contrast."""
        if self.loglik is None:
            return None
        return self._xp.log(self.count) * len(self.names) - 2 * self.loglik
