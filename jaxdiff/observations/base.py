"""The seam between the state and what is seen of it. Filters know nothing else of the noise."""

import abc
from collections.abc import Mapping
from typing import Self

from jaxtyping import Array, Float, PRNGKeyArray

from ..numerics.record import Record

Values = Float[Array, "..."]


class Observation(Record):
    """The law of an observation given the signal. Every method is elementwise."""

    def given(self, inputs: Mapping[str, Values]) -> Self:
        """The law in rows that have these inputs."""
        return self

    @property
    def is_smooth(self) -> bool:
        """Whether the density has no kink and no second scale in the signal."""
        return False

    @abc.abstractmethod
    def log_density(self, y: Values, signal: Values) -> Values: ...

    def log_weight(self, y: Values, signal: Values, spacing: Values) -> Values:
        """The log-density as the trapezoid rule should weigh it, on nodes with this spacing."""
        return self.log_density(y, signal)

    @abc.abstractmethod
    def cdf(self, y: Values, signal: Values) -> Values: ...

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, signal: Values) -> Values: ...

    @abc.abstractmethod
    def locate(self, y: Values) -> tuple[Values, Values]:
        """Roughly where `y` puts the signal, and how closely. Any kink lies there."""

    @abc.abstractmethod
    def reach(self, depth: Array | float) -> Float[Array, " 2"]:
        """The signals beyond which the log-density falls by `depth`, in the terms of `locate`.

        Where the support ends sooner, these are its ends to rounding.
        """


def locate(
    law: Observation | None, y: Values, inputs: Mapping[str, Values]
) -> tuple[Values, Values]:
    """As `Observation.locate`, in rows with these inputs. With no law, `y` is the signal."""
    return (y, 0 * y) if law is None else law.given(inputs).locate(y)
