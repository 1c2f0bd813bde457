"""A model or a noise law as compiled programs take it: a vector, and what its code computes."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int

from .fields import Parametrised
from .numerics.fingerprint import degrees, fingerprint, trace
from .numerics.tracing import Captured, array_module


@dataclasses.dataclass(frozen=True)
class _Structure:
    """A module without its arrays. Each leaf is a floating array's shape, `...`, or itself."""

    tree: Any
    leaves: tuple[Any, ...]

    def filled(self, values: Array, others: tuple[Array, ...]) -> Any:
        leaves, start, rest = [], 0, iter(others)
        for leaf in self.leaves:
            if isinstance(leaf, tuple):
                leaves.append(values[start : start + math.prod(leaf)].reshape(leaf))
                start += math.prod(leaf)
            else:
                leaves.append(next(rest) if leaf is ... else leaf)
        return self.tree.unflatten(leaves)


class Formulas(NamedTuple):
    """Make one afresh in each public call: a global that a formula reads may have changed.

    Attributes:
        values: Every floating array, end to end.
        others: The arrays of other types.
        digest: The fingerprint of the user's code.
        degrees: Whether each formula is constant (0), affine (1) or neither (2) in its argument.
    """

    values: Float[Array, "*batch size"]
    others: tuple[Array, ...]
    structure: _Structure
    digest: str | Captured
    degrees: bytes

    @classmethod
    def of(cls, module: Parametrised, batch: tuple[int, ...] = ()) -> Self:
        leaves, tree = jax.tree.flatten(module)
        floats = [leaf for leaf in leaves if eqx.is_inexact_array(leaf)]
        others = tuple(a for a in leaves if eqx.is_array(a) and not eqx.is_inexact_array(a))

        def described(leaf: Any) -> Any:
            if not eqx.is_array(leaf):
                return leaf
            return leaf.shape[len(batch) :] if eqx.is_inexact_array(leaf) else ...

        xp, structure = array_module(floats), _Structure(tree, tuple(map(described, leaves)))
        pieces = [xp.asarray(leaf, float).reshape(*batch, -1) for leaf in floats]
        values = xp.concatenate([xp.zeros((*batch, 0)), *pieces], axis=-1)
        own = type(module).__module__.startswith("jaxdiff.")
        if not own or structure not in _CATALOGUE:
            one = jax.tree.map(
                lambda a: jax.ShapeDtypeStruct(a.shape[len(batch) :], a.dtype), (values, others)
            )
            traced = trace(
                lambda x, *arrays: structure.filled(*arrays).formulas(x), np.ones(()), *one
            )
            found = fingerprint(traced), bytes(degrees(traced.jaxpr, [1] + [0] * (1 + len(others))))
            if not own:
                return cls(values, others, structure, *found)
            _CATALOGUE[structure] = found
        return cls(values, others, structure, *_CATALOGUE[structure])

    @classmethod
    def pair(
        cls, model: Parametrised, noise: Parametrised | None, batch: tuple[int, ...] = ()
    ) -> tuple[Self, Self | None]:
        return cls.of(model, batch), None if noise is None else cls.of(noise, batch)

    @property
    def built(self) -> Any:
        return self.at(self.values)

    def at(self, values: Float[Array, " size"]) -> Any:
        """The module, with other values."""
        return self.structure.filled(values, self.others)

    def replaced(self, places: Int[np.ndarray, " p"], values: Float[Array, "*batch p"]) -> Self:
        source = np.arange(self.values.shape[-1])
        source[places] = len(source) + np.arange(len(places))
        both = array_module(self.values, values).concatenate([self.values, values], axis=-1)
        return self._replace(values=both[..., source])


_CATALOGUE: dict[_Structure, tuple] = {}  # the library's own formulas read no globals
