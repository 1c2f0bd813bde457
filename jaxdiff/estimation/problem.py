"""A batch of series, with the parameters to find from each and their start."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..formulas import Formulas
from ..numerics.compiling import for_active, for_each
from ..numerics.optimise import Mask, Vectors
from ..numerics.record import Record
from ..numerics.tracing import frozen, on_host
from ..series import Series
from ..status import Status
from .parameters import ParameterSpace
from .pilot import Pilot
from .screening import first_fault, model_faults, series_faults
from .start import BinnedCurves, Misfit, started

FAINT = 1e-4  # the noise, in sds of a step, that stands in for a level at zero


class Problem(Record):
    """Every array has a leading axis of members. A single fit is a batch of one.

    Attributes:
        space: The parameters, with `z = 0` at their start.
        ends: Of the domain, at the start.
        powers: For each parameter, the power of its distance from the end of its range in which
            the loss is smooth up to that end; or zero.
        fault: What makes a member impossible to fit, or `CONVERGED`.
    """

    space: ParameterSpace
    model: Formulas
    noise: Formulas | None
    series: Series
    pilot: Pilot
    curves: BinnedCurves
    ends: Float[Array, "members 2"]
    powers: Vectors
    fault: Int[Array, " members"]

    @classmethod
    def of(
        cls,
        space: ParameterSpace,
        series: Series,
        active: Mask,
        outlier_share: float = 0.0,
        estimate: Vectors | None = None,
    ) -> Self:
        """Screen the input and find the start, unless it is to be an earlier `estimate`."""
        model, noise = Formulas.pair(*space.template, active.shape)
        known = np.full(active.shape, not space.is_noise.any())
        ends = on_host(_ends(frozen(model)))
        pilot, curves = on_host(_pilot(active, 1, noise, known, series, ends))
        faults = series_faults(space, series)
        sound = active & (first_fault(faults) == Status.CONVERGED)
        if estimate is not None:
            faint = FAINT * pilot.step_variance(series.dt)[:, None] ** 0.5
            estimate = estimate + faint * (space.is_level & (estimate == 0))
        powers = space.origin
        if space.names:
            misfit = frozen(Misfit(space, model, curves))
            found, powers, ends = started(misfit, frozen(noise), frozen(pilot), sound, estimate)
            space = space._replace(origin=found.origin, scale=found.scale)
        faults |= model_faults(space, noise, ends, series, pilot, outlier_share)
        return cls(space, model, noise, series, pilot, curves, ends, powers, first_fault(faults))

    @property
    def start(self) -> Vectors:
        return np.zeros(self.space.origin.shape)  # type: ignore[return-value]

    @property
    def misfit(self) -> Misfit:
        return Misfit(self.space, self.model, self.curves)

    def refreshed(self) -> Self:
        """With the formulas as they are now, should a global that they read have changed."""
        model, noise = Formulas.pair(*self.space.template, self.fault.shape)
        return self._replace(model=model, noise=noise)

    def at(self, z: Vectors) -> tuple[Formulas, Formulas | None]:
        space, values = self.space, self.space.values(z)
        model = self.model.replaced(space.places[~space.is_noise], values[:, ~space.is_noise])
        places = space.places[space.is_noise] - model.values.shape[1]
        return model, self.noise and self.noise.replaced(places, values[:, space.is_noise])

    def level(self, z: Vectors) -> Float[Array, " members"]:
        """The noise's standard deviation, or the pilot's guess at it."""
        is_level = self.space.is_level
        return self.space.values(z) @ is_level if is_level.any() else self.pilot.noise_sd

    def directions(self, z: Vectors, moves: Float[np.ndarray, "count p"]) -> tuple[Any, Any]:
        """The slopes of the model's values and of the noise's, along some `moves` of `z`."""
        size = self.model.values.shape[1]
        numbers = np.arange(size + (0 if self.noise is None else self.noise.values.shape[1]))
        slopes = (self.space.slopes(z)[:, None] * moves) @ (self.space.places[:, None] == numbers)
        return slopes[..., :size], slopes[..., size:]


@for_each
def _ends(model: Formulas) -> Array:
    return jnp.asarray(model.built.support.ends)


@for_active
def _pilot(
    noise: Formulas | None, known: Array, series: Series, ends: Array
) -> tuple[Pilot, BinnedCurves]:
    level = jnp.zeros(()) if noise is None else jnp.where(known, noise.built.level, jnp.nan)
    if "y_sd" in series.inputs:
        level = jnp.sqrt(jnp.mean(series.inputs["y_sd"] ** 2, where=series.mask))
    pilot = Pilot.of(series, level)
    return pilot, BinnedCurves.of(frozen(pilot), ends)
