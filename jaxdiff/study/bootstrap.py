"""Parametric-bootstrap intervals, through the batched pipeline."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray

from ..analysis import states
from ..analysis.intervals import critical_value
from ..estimation.likelihood import Likelihood
from ..estimation.parameters import NOISE_SD
from ..estimation.plan import Plan, criterion_at
from ..fitting.result import Fit
from ..formulas import Formulas
from ..numerics.batching import concatenate, gather, share_of
from ..series import Series
from ..simulation import observe
from .replicating import Sampler, as_range, replicate


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """Fits to series simulated from a fit.

    Attributes:
        fit: The original fit.
        fits: The refits, with a leading axis. Those that failed are left out of every figure.
    """

    fit: Fit
    fits: Fit

    def __repr__(self) -> str:
        kept = f"{self.fits.converged.sum():,} of {len(self.fits.code):,} refits converged"
        return f"Bootstrap: {kept}\n{self.to_frame().to_string(float_format='{:.4g}'.format)}"

    @property
    def std_err(self) -> dict[str, float]:
        """The standard deviation of the refitted estimates, by name."""
        return {name: v[self.fits.converged].std(ddof=1) for name, v in self.fits.params.items()}

    @property
    def bias(self) -> dict[str, float]:
        """Their mean less the original estimate, by name."""
        refitted = self.fits.params.items()
        return {name: v[self.fits.converged].mean() - self.fit.params[name] for name, v in refitted}

    def conf_int(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Studentised intervals, which correct for bias and skew, cut to each parameter's range.

        The noise level has no standard error at zero, so its interval is the basic one, for its
        square; it is never narrower on the high side than the refits' own spread.
        """
        critical_value(level)  # checks it
        refits, tails = self.fits[self.fits.converged], [(1 + level) / 2, (1 - level) / 2]
        intervals = {}
        for (name, value), span in zip(self.fit.params.items(), self.fit.space.ranges, strict=True):
            if name == NOISE_SD:
                high, low = np.quantile(refits.params[name] ** 2, tails)
                ends = np.sqrt([max(2 * value**2 - high, 0.0), max(2 * value**2 - low, high)])
            else:
                pivots = (refits.params[name] - value) / refits.std_err[name]
                ends = value - np.quantile(pivots, tails) * self.fit.std_err[name]
            low, high = np.clip(ends, *span)
            intervals[name] = (low, high)
        return intervals

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """The estimates with their bootstrap bias, standard error and interval."""
        ends = pd.DataFrame(self.conf_int(level), index=["low", "high"]).T
        columns = {"estimate": self.fit.params, "bias": self.bias, "std_err": self.std_err}
        return pd.DataFrame(columns).join(ends)


def bootstrap(
    fit: Fit, *, key: PRNGKeyArray, replications: int = 999, chunk: int | None = None
) -> Bootstrap:
    """Simulate from a fit, at its own times and with its own gaps, and fit each series alike.

    Paths start as the likelihood has them: from the stationary law, or else at the smoothed state.

    Args:
        fit: A converged fit, by either method.
        key: A JAX random key.
        replications: The number of series.
        chunk: The number compiled together. By default it suits the device.
    """
    plan, pattern = Plan.behind(fit)
    if not fit.converged:
        raise ValueError(f"Only a converged fit can be bootstrapped. {fit.advice}")
    formulas = Formulas.pair(fit.model, fit.noise)
    sampler = Sampler(
        eqx.Partial(_draw, *formulas, pattern, int(pattern.length), _first_states(fit, pattern)),
        pattern,
        key,
    )
    chunks = replicate(sampler, {"refit": plan}, share_of(as_range(replications)), chunk)
    fits = concatenate([f for part in gather([c.fits["refit"] for c in chunks]) for f in part])
    if fits.converged.sum() < max(0.8 * replications, 2):
        worst = pd.Series(fits.status[~fits.converged]).mode()
        raise ValueError(
            f"Only {fits.converged.sum()} of {replications} refits converged, too few for honest "
            f"intervals. {worst[0].advice if len(worst) else 'Ask for more replications.'}"
        )
    return Bootstrap(fit, fits)


def _first_states(fit: Fit, pattern: Series) -> Float[np.ndarray, " rows"] | None:
    """By the likelihood's own rule: `None` for the stationary law, else where each path began."""
    method = fit.method.repeated() if isinstance(fit.method, Likelihood) else Likelihood()
    if criterion_at(fit, method).stationary[0]:  # type: ignore[attr-defined]
        return None
    data, starts = fit.data, np.full(len(pattern.y), np.nan)
    state = data.y if fit.noise is None else states.states(fit).mean
    seen = np.flatnonzero(data.mask)
    starts[pattern.first] = state[
        seen[np.minimum(np.searchsorted(seen, np.flatnonzero(data.first)), len(seen) - 1)]
    ]
    return starts


def _draw(
    model: Formulas,
    noise: Formulas | None,
    pattern: Series,
    rows: int,
    starts: Array | None,
    key: Array,
) -> Float[Array, " rows"]:
    first, gaps, inputs = jax.tree.map(
        lambda a: a[:rows], (pattern.first, pattern.gaps, pattern.inputs)
    )
    if starts is None:
        key, start_key = jax.random.split(key)
        starts = jnp.where(first, model.built.stationary().sample(start_key, (rows,)), np.nan)
    return observe(model, noise, gaps[1:] * ~first[1:], starts[0], key, starts[1:rows], inputs)[1]
