"""The result of a Monte Carlo study."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ..fitting.result import Fit
from ..numerics.batching import concatenate, take
from ..report.studies import box_plot, coverage_plot
from .estimates import Estimates

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Every method's fits to the same simulated series.

    Attributes:
        fits: By method, a `Fit` with a leading axis of replications; `Estimates` for a function.
        truth: By method, the values that its parameters are scored against.
        replications: The number of each replication.
        seconds: By method, each replication's share of the time.
        design: The settings, as text.
    """

    fits: Mapping[str, Fit | Estimates]
    truth: Mapping[str, Mapping[str, float]]
    replications: Int[np.ndarray, " replications"]
    seconds: Mapping[str, Float[np.ndarray, " replications"]]
    design: Mapping[str, str]

    def __repr__(self) -> str:
        table = self.summary().to_string(float_format="{:.3g}".format)
        return f"Study of {len(self.replications):,} replications\n{table}"

    def _repr_html_(self) -> str:
        return self.summary().to_html(float_format="{:.3g}".format)

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each method, parameter and replication, with its interval at `level`."""
        frames = []
        for method, fits in self.fits.items():
            status = np.array([str(status) for status in fits.status], dtype=object)
            errors = fits.std_err if isinstance(fits, Fit) else {}
            intervals = fits.conf_int(level) if isinstance(fits, Fit) else {}
            for name, values in fits.params.items():
                low, high = intervals.get(name, (np.nan, np.nan))
                usable = _usable(fits, name)
                columns = {
                    "method": [method] * len(values),
                    "parameter": [name] * len(values),
                    "replication": self.replications,
                    "truth": self.truth[method].get(name, np.nan),
                    "estimate": values,
                    "std_err": errors.get(name, np.nan),
                    "low": low,
                    "high": high,
                    "status": np.where(usable & ~fits.converged, "CONVERGED", status),
                    "converged": usable,
                }
                frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Bias, sd, RMSE and coverage of the converged fits, by method and parameter.

        A column that ends in `_se` is the Monte Carlo standard error of the one before it.
        `std_err` is the median reported standard error, and `failures` counts the fits left out.
        """
        groups = self.to_frame(level).groupby(["method", "parameter"], sort=False)
        rows = {key: _scores(rows) for key, rows in groups}
        # Not `from_tuples`, which would sort labels that may be of any kind.
        columns = [_labels(names).factorize() for names in zip(*rows, strict=True)]
        codes, levels = zip(*columns, strict=True)
        index = pd.MultiIndex(levels, codes, names=["method", "parameter"])
        return pd.DataFrame(list(rows.values()), index)

    def statuses(self) -> pd.DataFrame:
        """How many replications ended in each way, by method."""
        counts = [Counter(map(str, fits.status)) for fits in self.fits.values()]
        table = pd.DataFrame(counts, _labels(self.fits)).fillna(0).astype(int).sort_index(axis=1)
        return table.rename_axis(index="method", columns="status")

    @property
    def fits_per_second(self) -> dict[str, float]:
        """Each method's throughput, leaving out the chunks that also compiled."""
        warm = {name: s[s <= 5 * np.median(s)] for name, s in self.seconds.items()}
        return {name: float(1 / warm[name].mean()) for name in self.fits}

    def plot(self) -> "Figure":
        """Box plots of the converged estimates."""
        estimates = {
            method: {name: values[_usable(fits, name)] for name, values in fits.params.items()}
            for method, fits in self.fits.items()
        }
        return box_plot(estimates, self.truth)

    def plot_coverage(self, level: float = 0.95) -> "Figure":
        """How often the intervals held the truth."""
        coverage = self.summary(level)["coverage"]
        shares: dict[str, dict] = {method: {} for method in self.fits}
        for (method, name), share in coverage.dropna().items():
            shares[method][name] = share
        counts = {method: int(fits.converged.sum()) for method, fits in self.fits.items()}
        return coverage_plot(shares, counts, level)

    def join(self, *others: Self) -> Self:
        """One study from parts that differ only in their ranges of replications."""
        for other in others:
            if differing := [
                name for name, text in self.design.items() if other.design[name] != text
            ]:
                raise ValueError(
                    f"The studies differ in {', '.join(differing)}. Only parts run with the same "
                    "arguments, apart from `replications`, can be joined."
                )
        whole = concatenate([study._in_order(self.fits) for study in (self, *others)])
        replications, fits, seconds = take(whole, np.argsort(whole[0]))
        if len(repeated := replications[1:][np.diff(replications) == 0]):
            raise ValueError(
                f"Replication {repeated[0]} is in two parts. Run ranges that do not overlap."
            )
        fits, seconds = (dict(zip(self.fits, part, strict=True)) for part in (fits, seconds))
        return dataclasses.replace(self, replications=replications, fits=fits, seconds=seconds)

    def _in_order(self, methods: Iterable[str]) -> tuple:
        return self.replications, *(
            [part[m] for m in methods] for part in (self.fits, self.seconds)
        )


def _labels(names: Iterable[Any]) -> pd.Index:
    return pd.Index(list(names), tupleize_cols=False)


def _usable(fits: Fit | Estimates, name: str) -> np.ndarray:
    """A function's failure to give one value does not count against its others."""
    return np.asarray(fits.converged) if isinstance(fits, Fit) else np.isfinite(fits.params[name])


def _scores(rows: pd.DataFrame) -> dict[str, Any]:
    good, truth = rows[rows["converged"]], rows["truth"].iloc[0]
    errors = good["estimate"] - truth
    rmse = np.sqrt((errors**2).mean())
    covered = ((good["low"] <= truth) & (truth <= good["high"])).astype(float)
    covered = covered.where(errors.notna() & good["low"].notna())
    return {
        "truth": truth,
        "mean": good["estimate"].mean(),
        "bias": errors.mean(),
        "bias_se": errors.sem(),
        "sd": good["estimate"].std(),
        "std_err": good["std_err"].dropna().median(),
        "rmse": rmse,
        "rmse_se": (errors**2).sem() / (2 * rmse) if rmse else 0.0,
        "coverage": covered.mean(),
        "coverage_se": covered.sem(),
        "failures": len(rows) - len(good),
    }
