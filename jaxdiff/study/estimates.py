"""What a user's own estimator returned in a study."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float, Shaped


class Estimates(eqx.Module):
    """A function's estimates in each replication.

    Attributes:
        names: The keys that it returned.
        estimate: Their values; NaN where it failed.
        status: `"CONVERGED"`, `"NOT_FINITE"` if any value is, or the exception that it raised.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    estimate: Float[np.ndarray, "replications p"]
    status: Shaped[np.ndarray, " replications"]

    @staticmethod
    def outcomes(
        function: Callable[..., Mapping[str, float]], ys: Float[np.ndarray, "chunk n"], dt: float
    ) -> Shaped[np.ndarray, " chunk"]:
        """For each series, the function's estimates, or what went wrong."""

        def attempt(y: np.ndarray) -> Any:
            try:
                found = function(y.copy(), dt)
                return {name: float(np.nan if v is None else v) for name, v in found.items()}
            except Exception as error:  # one replication's failure must not end the study
                return f"{type(error).__name__}: {error}"

        return np.array([attempt(y) for y in ys], dtype=object)

    @staticmethod
    def names_in(outcomes: Shaped[np.ndarray, " replications"]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(n for o in outcomes if isinstance(o, dict) for n in o))

    @classmethod
    def of(cls, outcomes: Shaped[np.ndarray, " replications"]) -> Self:
        found = [outcome if isinstance(outcome, dict) else {} for outcome in outcomes]
        if not any(found):
            raise ValueError(
                "Your function failed in every replication. It must take (y, dt) and return a "
                f"dict of numbers. The first gave: {outcomes[0]}"
            )
        names = cls.names_in(outcomes)
        estimate = np.array([[values.get(name, np.nan) for name in names] for values in found])
        finite = np.where(np.isfinite(estimate).all(axis=1), "CONVERGED", "NOT_FINITE")
        status = [
            o if isinstance(o, str) else str(f) for o, f in zip(outcomes, finite, strict=True)
        ]
        return cls(names, estimate, np.array(status, dtype=object))

    @property
    def converged(self) -> Bool[np.ndarray, " replications"]:
        return self.status == "CONVERGED"

    @property
    def params(self) -> dict[str, Float[np.ndarray, " replications"]]:
        return dict(zip(self.names, self.estimate.T, strict=True))
