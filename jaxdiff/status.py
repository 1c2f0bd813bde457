"""How a fit ended, and what to do about it."""

import enum
from typing import Any

import numpy as np

from .numerics.tracing import is_traced


class Status(enum.IntEnum):
    """How a fit ended. Each member has `advice`: its cause and the remedy, in plain words."""

    CONVERGED = 0
    NOISE_AT_ZERO = 1
    WEAK_NOISE = 2
    NOT_IDENTIFIED = 3
    UNRESOLVED = 4
    MAX_STEPS = 5
    BAD_START = 6
    NO_CONTRAST = 7
    OUTSIDE_DOMAIN = 8
    NOT_FINITE = 9
    TOO_SHORT = 10
    CONSTANT = 11
    BAD_TIMES = 12
    BAD_PARAMETER = 13
    TOO_NOISY = 14
    WILD_ROWS = 15
    MISSING_CODE = 16

    @property
    def converged(self) -> bool:
        """Whether the estimates and their intervals can be used."""
        return self <= Status.WEAK_NOISE

    @property
    def is_error(self) -> bool:
        """Whether a single fit raises, having nothing to return."""
        return self >= Status.BAD_START and self != Status.WILD_ROWS

    @property
    def advice(self) -> str:
        """The cause and the remedy."""
        return _ADVICE[self]

    def __str__(self) -> str:
        return self.name


def statuses(code: Any) -> Any:
    """A `Status`, or an array of them. Under tracing, their integer codes."""
    return code if is_traced(code) else np.array(list(Status), dtype=object)[np.asarray(code)]


_ADVICE = {
    Status.CONVERGED: "The fit converged.",
    Status.NOISE_AT_ZERO: (
        "The best noise level is zero, so its interval is one-sided. If the series is known to "
        "be free of noise, fit with noise=None."
    ),
    Status.WEAK_NOISE: (
        "The data cannot separate the noise from the volatility: the noise level's interval "
        "reaches zero. Give the level if it is known, as in Gaussian(sd=...), or sample more often."
    ),
    Status.NOT_IDENTIFIED: (
        "The data do not determine some parameters (see `unidentified`). Hold one of them with "
        "fixed={...}, or choose a simpler model."
    ),
    Status.UNRESOLVED: (
        "The finest quadrature was too coarse for this series. Try the other method, or transform "
        "the series (by a logarithm, say) so that its steps are of more even size."
    ),
    Status.MAX_STEPS: (
        "The optimiser ran out of steps. Leave `optimizer` at its default, pass a model instance "
        "with better starting values, or hold a weakly determined parameter with fixed={...}."
    ),
    Status.BAD_START: (
        "The objective is not finite at the starting values. Check that `drift` and `volatility` "
        "are finite, and the volatility positive, all over the model's `domain`; or pass a model "
        "instance whose values suit the data."
    ),
    Status.NO_CONTRAST: (
        "The contrast does not exist at this bandwidth: dividing by the noise's characteristic "
        "function makes its integral diverge. Use Contrast(), which exists at every noise level."
    ),
    Status.OUTSIDE_DOMAIN: (
        "The series lies further outside the model's domain than the noise can explain. Choose a "
        "model whose domain covers the data, or shift or rescale the series."
    ),
    Status.NOT_FINITE: "The series holds infinities. Replace them with NaN to mark them missing.",
    Status.TOO_SHORT: (
        "The series is too short for this many parameters. Give more observations, pool several "
        "series in a list, or hold parameters with fixed={...}."
    ),
    Status.CONSTANT: (
        "The series is constant, so it says nothing of a diffusion. Check that the right column "
        "was passed."
    ),
    Status.BAD_TIMES: "Time must run forwards: give a finite dt > 0, or increasing times.",
    Status.BAD_PARAMETER: (
        "A given parameter is not finite or lies outside its range. Check the model's values, "
        "the noise level and `fixed`."
    ),
    Status.TOO_NOISY: (
        "The given noise level is more than the whole spread of the series. Check that it is a "
        "standard deviation in the series' units, or leave it out to have it estimated."
    ),
    Status.WILD_ROWS: (
        "The series leaps away and straight back in a few rows, which decide the estimates. If "
        "they are faulty readings, replace them with NaN; or allow for such errors with "
        "noise=StudentT(df=4) or method=Contrast(resistant=True)."
    ),
    Status.MISSING_CODE: (
        "One value lies far from all the others and looks like a code for 'missing'. Replace it "
        "with NaN."
    ),
}
