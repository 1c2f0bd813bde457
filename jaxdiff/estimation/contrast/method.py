"""`Contrast`: the choices that a user may make, and how they become a criterion."""

from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ...numerics.batching import broadcast
from ...numerics.optimise import Mask
from ...numerics.tracing import is_traced
from ...series import Series
from ...transitions import Exact, Hermite, Transition
from ...transitions.hermite import WHOLE_SERIES
from ..method import Method
from ..parameters import ParameterSpace
from ..problem import Problem
from . import tuning
from .criterion import ContrastCriterion
from .regular import on_regular_grid

_HARMONICS = (12, 20, 40)
_GRIDS = (20, 36, 64)
_AUTOMATIC = Hermite()


class Contrast(Method):
    """The deconvolution contrast: for large studies, very long series and data with outliers.

    It is the L² distance between the model's transition density and the data's, with the noise
    divided out of the data's characteristic function. Whatever is `None` is chosen from the data,
    and a fit's `method` reports the choices.

    Attributes:
        transition: `Hermite()`, `Euler()` or `Exact()`.
        lags: The distances between paired observations, in rows. For noise that remembers fewer
            than k rows, give `(k, 2 * k, 4 * k)`.
        bandwidth: The standard deviation of the normal kernel that smooths both densities, in
            the data's units: one value, or one for each lag.
        window: The `(low, high)` range of starting states that count. It has soft edges. An
            infinite end reaches past the data, as far as the domain allows.
        weights: The weight of each lag, when the noise is known.
        resistant: Whether to give up some efficiency so that outliers have next to no effect.
    """

    transition: Transition
    lags: Any
    bandwidth: Any
    window: Any
    weights: Any
    resistant: bool = eqx.field(static=True)
    _smooth: bool = eqx.field(static=True, repr=False)
    _flat: bool = eqx.field(static=True, repr=False)

    def __init__(
        self,
        transition: Transition = _AUTOMATIC,
        *,
        lags: Sequence[int] | int | None = None,
        bandwidth: ArrayLike | Sequence[float] | None = None,
        window: Sequence[float] | None = None,
        weights: Sequence[float] | None = None,
        resistant: bool = False,
    ) -> None:
        if not isinstance(transition, Transition):
            raise TypeError(f"`transition` is {transition!r}. Pass Hermite(), Euler() or Exact().")
        self.transition, self.resistant = transition, resistant
        self.lags = None if lags is None else _checked_lags(lags)
        size = 3 if lags is None else len(self.lags)
        self.bandwidth = _one_a_lag("bandwidth", bandwidth, size)
        self.weights = _one_a_lag("weights", weights, size)
        self.window = None if window is None else jnp.asarray(window, dtype=float)
        if window is not None and not (
            np.shape(window) == (2,) and (is_traced(window) or window[0] < window[1])
        ):
            raise ValueError(f"window = {window}: give (low, high) with low < high, or None.")
        self._smooth, self._flat = bandwidth is None and not resistant, window is not None

    @classmethod
    def paper(cls, transition: Transition = _AUTOMATIC) -> Self:
        """El Kolei and Navarro's own contrast: one lag, no smoothing and a flat window.

        It does not exist when the noise is large against one step's diffusion; a fit then says so.
        """
        return cls(transition, lags=(1,), bandwidth=0.0, window=(-np.inf, np.inf))

    @property
    def outlier_share(self) -> float:
        return 0.1 if self.resistant else 0.0

    @property
    def choices(self) -> dict[str, str]:
        def listed(values: Any) -> str:
            return ", ".join(f"{value:.3g}" for value in np.asarray(values))

        used = self._plain_transition
        transition = type(used).__name__
        if isinstance(used, Hermite):
            centring = "centred" if used.centred else "uncentred"
            transition = f"Hermite series of order {used.order}, {centring}"
        return {
            "transition": transition,
            "lags": ", ".join(map(str, np.asarray(self.lags))),
            "weights": listed(self.weights),
            "bandwidths": listed(self.bandwidth) + ", resistant to outliers" * self.resistant,
            "window": " to ".join(f"{end:.4g}" for end in np.asarray(self.window)),
        }

    @property
    def _plain_transition(self) -> Transition:
        """The transition as a user would ask for it: an order that a fit reported is an array."""
        if not isinstance(self.transition, Hermite):
            return self.transition
        order, centred = self.transition.order, self.transition.centred
        return Exact() if order == WHOLE_SERIES else Hermite(order, centred)

    @property
    def resolutions(self) -> list[tuning.Resolution]:
        """From cheap to dear. A narrow kernel sees finer detail, so it skips the first."""
        sizes = list(zip(_HARMONICS, _GRIDS, strict=True))[not self._smooth :]
        frequencies = 3 if self._smooth else 20
        return [
            tuning.Resolution(_HARMONICS[-1] if self._flat else n, frequencies, grid)
            for n, grid in sizes
        ]

    def footprint(self, space: ParameterSpace, rows: int) -> int:
        waves = self.resolutions[0].frequencies * len(space.names)
        return 2**20 + 64 * waves * min(rows, 2048) + 48 * rows

    def adapted(self, space: ParameterSpace, series: Series) -> tuple[Self, Series]:
        if "y_sd" in series.inputs:
            raise ValueError(
                "The contrast needs one noise level for all rows: use Likelihood() with `y_sd`."
            )
        if space.is_noise.any() and self.lags is not None and self.lags.shape[-1] < 2:
            raise ValueError(
                "One lag cannot tell the noise from the volatility. Give the noise level, as in "
                "Gaussian(sd=...), or use several lags, as Contrast() does."
            )
        return self._with(transition=self._plain_transition), on_regular_grid(series)

    def check_has_loss(self, space: ParameterSpace) -> None:
        if space.is_noise.any():
            raise ValueError(
                "The minimiser of a contrast is biased when the noise level is unknown. Give the "
                "level, as in Gaussian(sd=...); or use `fit`, or method=Likelihood()."
            )

    def criterion(self, problem: Problem, active: Mask) -> ContrastCriterion:
        return ContrastCriterion(problem, broadcast(self, len(active)))

    def tuned(
        self, problem: Problem, resolution: tuning.Resolution
    ) -> tuple[tuning.Nodes, Self, Array]:
        """Make the open choices for one series: the nodes, a report, and whether it diverges."""
        pilot, series = problem.pilot, problem.series
        lags = tuning.choose_lags(problem) if self.lags is None else jnp.asarray(self.lags)
        times = lags * series.dt
        weights = self.weights
        if weights is None:
            weights = tuning.choose_weights(pilot, lags, series.dt)
        bandwidth, diverges = self.bandwidth, jnp.array(False)
        if bandwidth is None:
            bandwidth = tuning.choose_bandwidth(pilot, times, self.resistant)
        else:
            noise = problem.space.unpack(problem.start)[1]
            diverges = tuning.diverges(pilot, noise, times, bandwidth)
        if problem.space.is_noise.any():
            weights = jnp.ones(len(lags)) / len(lags)  # the equations weigh themselves
        asked = lags, weights, bandwidth, self.window if self._flat else None
        nodes, window = tuning.place_nodes(problem, *asked, resolution, self._smooth)
        report = self._with(lags=lags, bandwidth=bandwidth, window=window, weights=weights)
        return nodes, report._with(transition=self.transition.settled(resolution.grid)), diverges

    def _with(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self) | changes)
        return changed


def _checked_lags(lags: Any) -> np.ndarray:
    values = np.atleast_1d(lags)
    whole = values.ndim == 1 and values.size > 0 and np.issubdtype(values.dtype, np.integer)
    if not (whole and values[0] >= 1 and (np.diff(values) > 0).all()) or (
        np.ndim(lags) == 0 and lags != 1
    ):
        raise ValueError(f"lags = {lags}: list increasing whole numbers of rows, as in (1, 2, 4).")
    return values


def _one_a_lag(name: str, values: Any, size: int) -> Any:
    if values is None:
        return None
    values = jnp.asarray(values, dtype=float)
    if values.shape not in {(), (size,)} or not (
        is_traced(values) or ((values >= 0) & (values < np.inf)).all()
    ):
        raise ValueError(
            f"{name} = {values}: give a value of zero or more, or one for each of {size} lags."
        )
    return jnp.broadcast_to(values, size)
