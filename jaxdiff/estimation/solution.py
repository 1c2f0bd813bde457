"""Estimates with their covariance and status. Every analysis is a function of this."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..models import Diffusion
from ..numerics.compiling import for_each
from ..numerics.linear import solve_positive
from ..numerics.optimise import padded
from ..numerics.sandwich import sandwich
from ..numerics.tracing import array_module, on_host, select
from ..observations import Noise
from ..series import Series
from ..series.wild import WILD, listed, wild_rows
from ..status import Status, statuses
from .method import Information, Method
from .parameters import ParameterSpace
from .problem import Problem
from .screening import first_fault
from .search import Outcome

_AT_END = 0.04  # standard errors within which an estimate is not told from the end of its range


class Solution(eqx.Module):
    """Arrays, with a leading axis for a batch. `Fit` describes the public ones."""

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
    asked: Method
    cov_kind: str = eqx.field(static=True)
    series: Series | None = None

    @classmethod
    def of(cls, problem: Problem, outcome: Outcome, asked: Method, cov_kind: str) -> Self:
        """The end of a search, for a batch and without its data."""
        (minimum, (information, status, method)) = outcome
        space = problem.space
        xp = array_module(problem, outcome)
        size, slopes = len(space.names), space.slopes(minimum.z)
        # Against an end of its range, a parameter can be well determined though its z is not.
        units = xp.where(space.is_level, 1.0, xp.minimum(slopes / space.slopes(problem.start), 1.0))
        information = information._replace(trust=information.trust * (cov_kind != "hessian"))
        is_level, used = np.broadcast_to(space.is_level, units.shape), np.ones(units.shape, bool)
        inputs = information, problem.powers, units, is_level, used
        inputs = jax.tree.map(lambda a: padded(a, a.ndim - 1) if a.ndim > 1 else a, inputs)
        cov, undetermined, at_zero, errors = on_host(_covariance(*inputs))
        cov = cov[:, :size, :size]
        undetermined, at_zero, errors = (a[:, :size] for a in (undetermined, at_zero, errors))

        feasible, values = xp.isfinite(minimum.value), space.values(minimum.z)
        code = first_fault(
            {
                Status.BAD_START: ~feasible,
                Status.NOT_IDENTIFIED: undetermined.any(1),
                Status.MAX_STEPS: ~minimum.converged | ~xp.isfinite(cov).all((1, 2)),
                Status.NOISE_AT_ZERO: at_zero.any(1),
                # The noise variance is within two standard errors of zero.
                Status.WEAK_NOISE: (space.is_level & (2 * 1.96 * errors > 1)).any(1),
            }
        )
        code = xp.where(feasible & (status != Status.CONVERGED), status, code)
        known = feasible[:, None] & ~at_zero
        loglik = -information.value + xp.where(at_zero, information.gradient, 0.0).sum(1) / 2
        cov = cov * slopes[:, None] * slopes[..., None]
        # A unit of z changes the noise variance by twice that variance.
        edge_se = xp.where(at_zero, 2 * values**2 * errors, 0.0).sum(1)
        return cls(
            names=space.names,
            estimate=xp.where(feasible[:, None], values * ~at_zero, np.nan),
            cov=xp.where(known[:, None] & known[..., None], cov, np.nan),
            code=xp.where(problem.fault == Status.CONVERGED, code, problem.fault),
            method=method,
            loglik=xp.where(feasible, loglik, np.nan) if asked.has_likelihood else None,
            count=problem.series.count,
            steps=minimum.steps,
            edge_se=xp.where(at_zero.any(1), edge_se, np.nan),
            undetermined=undetermined & feasible[:, None],
            space=space,
            asked=asked,
            cov_kind=cov_kind,
        )

    @property
    def data(self) -> Series:
        """The observations of a single fit, as they were read."""
        if self._single.series is None:
            raise ValueError("This fit was kept without its data. Fit that series with `fit`.")
        return self._single.series

    @property
    def _single(self) -> Any:
        if np.ndim(self.code):
            raise ValueError("This is a batch of fits. Take one member first, as in fits[0].")
        if not np.isfinite(self.estimate).all():
            raise ValueError(f"This fit has no estimates. {self.advice}")
        return self

    def _by_name(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.names, array_module(values).moveaxis(values, -1, 0), strict=True))

    @property
    def status(self) -> Any:
        """A `Status`, or an array of them. Under tracing, their integer codes."""
        return statuses(self.code)

    @property
    def converged(self) -> Bool[Array, "*batch"]:
        """Whether the estimates and their intervals can be used."""
        return self.code <= int(Status.WEAK_NOISE)

    @property
    def unidentified(self) -> tuple[str, ...]:
        """The parameters that the data do not determine, in any member of a batch."""
        flags = self.undetermined.reshape(-1, len(self.names)).any(axis=0)
        return tuple(name for name, flag in zip(self.names, flags, strict=True) if flag)

    @property
    def advice(self) -> str:
        """What the status of a single fit means, and what to do about it."""
        culprits = f" Undetermined: {', '.join(self.unidentified)}." if self.unidentified else ""
        if self.code == Status.WILD_ROWS and self.series is not None:
            rows = np.flatnonzero(wild_rows(self.series, WILD))
            culprits = f" See {listed(self.series, rows)}."
        return Status(int(self.code)).advice + culprits

    @property
    def params(self) -> dict[str, Any]:
        """The estimates, by name."""
        return self._by_name(self.estimate)

    @property
    def std_err(self) -> dict[str, Any]:
        """The standard errors, by name. A noise level at zero has none: see `conf_int`."""
        xp = array_module(self.cov)
        return self._by_name(xp.sqrt(xp.abs(self.cov.diagonal(0, -2, -1))))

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
        return array_module(self.count).log(self.count) * len(self.names) - 2 * self.loglik


@for_each
def _covariance(
    found: Information, powers: Array, units: Array, is_level: Array, used: Array
) -> tuple[Array, ...]:
    """In `z`: the covariance, what is undetermined, whether the noise is zero, and the errors.

    A parameter at the end of its range keeps its share in the errors of the others. Only where the
    loss is not convex in it there is it taken as fixed, with an error from the stand-in Hessian.
    """
    at_end = (powers > 0) & (jnp.diag(found.curvature) < (_AT_END * powers) ** 2)
    identity, level_at_end = jnp.eye(len(used)), at_end & is_level

    def holding(held: Array, hessian: Array) -> tuple[Array, Array]:
        crossed = held[:, None] | held
        hessian, curvature = (jnp.where(crossed, identity, m) for m in (hessian, found.curvature))
        assumed = jnp.where(jnp.isfinite(solve_positive(hessian, units)).all(), hessian, curvature)
        variance = found.trust * found.variance + (1 - found.trust) * assumed
        return sandwich(hessian, jnp.where(crossed, 0.0, variance), units * ~level_at_end)

    hessians = jnp.stack([found.hessian, found.hessian, found.curvature])
    covs, flags = jax.vmap(holding)(jnp.stack([~used, ~used | at_end, ~used]), hessians)
    convex = jnp.isfinite(covs[0]).all() & ~(flags[0] & level_at_end).any() | ~at_end.any()
    rough = jnp.diag(jnp.where(at_end, jnp.diag(covs[2]), 0.0))
    cov, undetermined = select(
        convex, (covs[0], flags[0]), (covs[1] + rough, flags[1] | (flags[2] & at_end & ~is_level))
    )
    return cov, undetermined, level_at_end, jnp.sqrt(jnp.diag(cov))
