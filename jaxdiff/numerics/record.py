"""The base class of the library's private pytrees."""

import abc
import dataclasses
from typing import Any, Self, dataclass_transform

import jax


def static(**field: Any) -> Any:
    """Declare a field that belongs to the tree's structure."""
    return dataclasses.field(metadata={"static": True}, **field)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Record(abc.ABC):  # noqa: B024
    """A frozen dataclass that JAX can trace.

    An equinox module checks every call of a method, which was half of a small fit's time.
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**(vars(self) | changes))
