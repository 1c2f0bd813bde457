"""The result of a fit."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ..estimating import Method
from ..models import Diffusion
from ..noise import Noise
from ..numerics.batching import take
from ..numerics.tracing import is_traced
from ..parameters import NOISE_SD, ParameterSpace
from ..report.summary import Summary, number
from ..series import Labels, Series
from ..status import Status
from . import derived, describing, timeline
from .derived import Estimate, critical_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .goodness import GoodnessOfFit
    from .profiling import NoiseTest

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
    asked: Method | None = None
    cov_kind: str | None = eqx.field(static=True, default=None)

    def __getitem__(self, index: Any) -> Self:
        """One member of a batch, or several."""
        if np.ndim(self.code) == 0 or isinstance(index, str):
            raise TypeError("Only a batch is indexed, by position. For an estimate, use `params`.")
        return dataclasses.replace(take(self, index), labels=self.labels.select(index))

    def __repr__(self) -> str:
        if is_traced(self) or not eqx.is_array(self.estimate):
            return f"Fit(names={self.names})"
        title = describing.title_of(self)
        if np.ndim(self.code):
            return f"<{np.size(self.code):,} fits of {title}, {np.sum(self.converged):,} converged>"
        found = zip(self.names, self.estimate, self.std_err.values(), strict=True)
        parts = [f"{name} = {number(float(v))} ± {number(float(e), 2)}" for name, v, e in found]
        return (
            f"<Fit of {title}, {self.status}: {', '.join(parts[:8] + ['...'][: len(parts) > 8])}>"
        )

    def _repr_html_(self) -> str:
        return self.summary(check=False)._repr_html_()

    def with_input(self, series: Series, labels: Labels, asked: Method, cov_kind: str) -> Self:
        """Attach what was passed in, which the compiled core neither needs nor returns."""
        arrays, rest = eqx.partition(asked, eqx.is_array)
        batch, xp = np.shape(self.code), jnp if is_traced(asked) else np
        arrays = jax.tree.map(lambda leaf: xp.broadcast_to(leaf, batch + leaf.shape), arrays)
        return dataclasses.replace(
            self, series=series, labels=labels, asked=eqx.combine(arrays, rest), cov_kind=cov_kind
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
        flags = self.undetermined.reshape(-1, len(self.names)).any(axis=0)
        return tuple(name for name, flag in zip(self.names, flags, strict=True) if flag)

    @property
    def advice(self) -> str:
        """What the status of a single fit means, and what to do about it."""
        culprits = f" Undetermined: {', '.join(self.unidentified)}." if self.unidentified else ""
        return Status(int(self.code)).advice + culprits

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
        xp, errors, intervals = self._xp, self.std_err, {}
        for (name, value), span in zip(self.params.items(), self.space.ranges, strict=True):
            half = critical_value(level) * errors[name]
            low, high = value - half, value + half
            if name == NOISE_SD:
                half = xp.where(value == 0, critical_value(level) * self.edge_se, 2 * value * half)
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

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """Estimates, errors and intervals. A batch has rows by series, and a `status` column."""
        return describing.parameter_table(self, level)

    def summary(self, level: float = 0.95, *, check: bool = True) -> Summary:
        """What was fitted, what was chosen, the estimates, and whatever makes them doubtful.

        Args:
            level: The intervals' confidence level.
            check: Whether to test the model, as `diagnostics` does. That takes another fit.
        """
        if np.ndim(self.code):
            return describing.summarise_batch(self)
        from .diagnostics import checks

        testable = check and self.series is not None and self.converged
        return describing.summarise(self, level, checks(self) if testable else None)

    def diagnostics(self) -> pd.DataFrame:
        """Tests of the model. Each has a `p_value`, and if `doubtful` a `finding` and remedy."""
        from .diagnostics import table

        return table(self._single)

    def goodness_of_fit(self) -> "GoodnessOfFit":
        """One chi-square test of the model and the noise law together; it works on a batch too."""
        from .goodness import goodness_of_fit

        return goodness_of_fit(self)

    def profile_interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """The likelihood-ratio interval of one parameter: slower, but better in a short series."""
        from .profiling import profile_interval

        return profile_interval(self._single, name, level)

    def noise_test(self) -> "NoiseTest":
        """The likelihood-ratio test of "there is no noise": its `statistic` and `p_value`."""
        from .profiling import noise_test

        return noise_test(self._single)

    def smooth(self, level: float = 0.95) -> pd.DataFrame:
        """The state in each row given the whole series: its `mean`, `sd`, `low` and `high`."""
        return timeline.states(self._single, level, smoothed=True)

    def filter(self, level: float = 0.95) -> pd.DataFrame:
        """The state in each row given the rows up to it, in the form of `smooth`."""
        return timeline.states(self._single, level, smoothed=False)

    def residuals(self) -> pd.Series:
        """One-step residuals: independent standard normals if the model is true."""
        return timeline.residuals(self._single)

    def forecast(
        self,
        steps: int | None = None,
        *,
        horizons: ArrayLike | None = None,
        level: float = 0.95,
        observed: bool = False,
    ) -> pd.DataFrame:
        """The state after the last row, by horizon. The parameters are taken as known.

        Args:
            steps: How many of the series' own steps to look ahead.
            horizons: Increasing times after the last row, in place of `steps`.
            level: The probability between `low` and `high`.
            observed: Whether to forecast the observation, noise included.
        """
        return timeline.forecast(self._single, steps, horizons, level, observed)

    def derive(
        self,
        function: Callable[[Any, Any], ArrayLike],
        level: float = 0.95,
        *,
        positive: bool = False,
    ) -> Estimate:
        """Any function of the parameters, with its interval by the delta method.

        Args:
            function: From `(model, noise)` to a number or an array, written with `jax.numpy`.
            level: The confidence level.
            positive: Whether the value is positive, so that its logarithm has the normal interval.
        """
        return derived.derive(self._single, function, level=level, positive=positive)

    def stationary(
        self, quantiles: ArrayLike | tuple[float, ...] = (0.05, 0.5, 0.95), level: float = 0.95
    ) -> pd.DataFrame:
        """The mean, standard deviation and quantiles of the state in the long run."""
        return derived.stationary_table(self._single, quantiles, level)

    def stationary_density(self, x: ArrayLike, level: float = 0.95) -> Estimate:
        """The long-run density of the state at `x`; NaN if the model has none."""
        return derived.stationary_density(self._single, x, level)

    def relaxation_time(self, level: float = 0.95) -> Estimate:
        """The time over which the state's slowest memory fades by a factor of e."""
        return derived.relaxation_time(self._single, level)

    def first_passage_time(
        self, target: ArrayLike, *, start: ArrayLike, level: float = 0.95
    ) -> Estimate:
        """The mean time for the state to first reach `target`; infinite if it may never do so."""
        return derived.first_passage_time(self._single, target, start, level)

    def plot(
        self, horizon: float | None = None, *, level: float = 0.95, ax: "Axes | None" = None
    ) -> "Axes":
        """The data, the smoothed state, and a forecast.

        Args:
            horizon: How far to forecast, in the unit of time. By default, a tenth of a single
                series' span; zero for no forecast.
            level: The bands' probability.
            ax: The axes to draw on, in place of a new figure.
        """
        from .plotting import plot_series

        return plot_series(self._single, horizon, level, ax)

    def plot_residuals(self) -> "list[Axes]":
        """The residuals in time, their autocorrelation, their quantiles and their size by level."""
        from .plotting import plot_residuals

        return plot_residuals(self._single)

    def plot_model(self, level: float = 0.95) -> "list[Axes]":
        """The fitted drift, volatility and stationary density, with pointwise bands."""
        from .plotting import plot_model

        return plot_model(self._single, level)

    def plot_surface(
        self, x: str | None = None, y: str | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """The contrast, or the negative log-likelihood, over two parameters.

        Each spans four standard errors either side, and the others stay at their estimates. By
        default the two are the model's first and last.
        """
        from .plotting import plot_surface

        return plot_surface(self._single, x, y, ax)
