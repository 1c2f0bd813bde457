"""The result of a fit."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import ArrayLike

from ..analysis import checks, derived, goodness, intervals, ratios
from ..analysis.derived import Estimate
from ..analysis.goodness import GoodnessOfFit
from ..analysis.ratios import NoiseTest
from ..estimation.solution import Solution
from ..numerics.batching import take
from ..numerics.tracing import is_traced
from ..report.summary import Summary, number
from ..series import Labels, Series
from . import describing, plotting, timeline

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Fit(Solution):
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

    labels: Labels = eqx.field(static=True, default=Labels())

    @classmethod
    def around(
        cls, solution: Solution, series: Series | None = None, labels: Labels | None = None
    ) -> Self:
        """A solution with the input that it came from."""
        found: dict[str, Any] = {
            field.name: getattr(solution, field.name) for field in dataclasses.fields(Solution)
        }
        found["series"] = series
        return cls(**found, labels=labels or Labels())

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

    def conf_int(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """Normal intervals, by name, cut to each parameter's range.

        That of the noise level is normal for its square, so it reaches zero where the data allow
        no noise at all. For an estimate at zero it is one-sided.
        """
        return intervals.normal_intervals(self, level)

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """Estimates, errors and intervals. A batch has rows by series, and a `status` column."""
        return describing.parameter_table(self, self.labels, level)

    def summary(self, level: float = 0.95, *, check: bool = True) -> Summary:
        """What was fitted, what was chosen, the estimates, and whatever makes them doubtful.

        Args:
            level: The intervals' confidence level.
            check: Whether to test the model, as `diagnostics` does. That takes another fit.
        """
        if np.ndim(self.code):
            return describing.summarise_batch(self, self.labels)
        testable = check and self.series is not None and self.converged
        return describing.summarise(
            self, self.labels, level, checks.checks(self) if testable else None
        )

    def diagnostics(self) -> pd.DataFrame:
        """Tests of the model. Each has a `p_value`, and if `doubtful` a `finding` and remedy."""
        return checks.table(self._single)

    def goodness_of_fit(self) -> GoodnessOfFit:
        """One chi-square test of the model and the noise law together; it works on a batch too."""
        return goodness.goodness_of_fit(self)

    def profile_interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """The likelihood-ratio interval of one parameter: slower, but better in a short series."""
        return ratios.profile_interval(self._single, name, level)

    def noise_test(self) -> NoiseTest:
        """The likelihood-ratio test of "there is no noise": its `statistic` and `p_value`."""
        return ratios.noise_test(self._single)

    def smooth(self, level: float = 0.95) -> pd.DataFrame:
        """The state in each row given the whole series: its `mean`, `sd`, `low` and `high`."""
        return timeline.states(self._single, self.labels, level, smoothed=True)

    def filter(self, level: float = 0.95) -> pd.DataFrame:
        """The state in each row given the rows up to it, in the form of `smooth`."""
        return timeline.states(self._single, self.labels, level, smoothed=False)

    def residuals(self) -> pd.Series:
        """One-step residuals: independent standard normals if the model is true."""
        return timeline.residuals(self._single, self.labels)

    def forecast(
        self,
        steps: int | None = None,
        *,
        horizons: Any = None,
        level: float = 0.95,
        observed: bool = False,
    ) -> pd.DataFrame:
        """The state after the last row, by horizon. The parameters are taken as known.

        Args:
            steps: How many of the series' own steps to look ahead.
            horizons: Increasing times after the last row, in place of `steps`: numbers,
                durations or dates.
            level: The probability between `low` and `high`.
            observed: Whether to forecast the observation, noise included.
        """
        return timeline.forecast(self._single, self.labels, steps, horizons, level, observed)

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

    def plot(self, horizon: Any = None, *, level: float = 0.95, ax: "Axes | None" = None) -> "Axes":
        """The data, the smoothed state, and a forecast.

        Args:
            horizon: How far to forecast, as a number, a duration or a date. By default, a tenth of
                a single series' span; zero for no forecast.
            level: The bands' probability.
            ax: The axes to draw on, in place of a new figure.
        """
        return plotting.plot_series(self._single, self.labels, horizon, level, ax)

    def plot_residuals(self) -> "list[Axes]":
        """The residuals in time, their autocorrelation, their quantiles and their size by level."""
        return plotting.plot_residuals(self._single, self.labels)

    def plot_model(self, level: float = 0.95) -> "list[Axes]":
        """The fitted drift, volatility and stationary density, with pointwise bands."""
        return plotting.plot_model(self._single, self.labels, level)

    def plot_surface(
        self, x: str | None = None, y: str | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """The contrast, or the negative log-likelihood, over two parameters.

        Each spans four standard errors either side, and the others stay at their estimates. By
        default the two are the model's first and last.
        """
        return plotting.plot_surface(self._single, x, y, ax)
