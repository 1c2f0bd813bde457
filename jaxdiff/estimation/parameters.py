"""The free parameters of a model and its noise, as one unconstrained vector."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ..fields import Range, is_parameter, range_of
from ..models import Diffusion
from ..models.domain import from_line, to_line
from ..numerics.record import Record, static
from ..numerics.tracing import array_module
from ..observations import Noise

NOISE_SD = "noise.sd"


class Slot(NamedTuple):
    """One floating array among the leaves of (model, noise)."""

    name: str
    leaf: int
    shape: tuple[int, ...]
    range: Range
    free: bool

    @property
    def names(self) -> list[str]:
        return [f"{self.name}{list(index) if index else ''}" for index in np.ndindex(self.shape)]


class _Coordinates(NamedTuple):
    """The free numbers one by one. `places` are theirs among all the floating ones."""

    names: tuple[str, ...]
    ranges: tuple[Range, ...]
    ends: Float[np.ndarray, "2 p"]
    places: Int[np.ndarray, " p"]
    is_noise: Bool[np.ndarray, " p"]
    is_level: Bool[np.ndarray, " p"]


@functools.lru_cache
def _coordinates(slots: tuple[Slot, ...]) -> _Coordinates:
    numbers = [(name, slot) for slot in slots for name in slot.names]
    places = np.flatnonzero([slot.free for _, slot in numbers])
    names, ranges = tuple(numbers[i][0] for i in places), tuple(numbers[i][1].range for i in places)
    is_noise, is_level = (
        np.array([(n.startswith("noise."), n == NOISE_SD) for n in names], bool).reshape(-1, 2).T
    )
    return _Coordinates(names, ranges, np.reshape(ranges, (-1, 2)).T, places, is_noise, is_level)


class ParameterSpace(Record):
    """Maps an unconstrained vector `z` to a model and a noise law.

    `origin + scale * z` is a free parameter itself, the logarithm of its distance from the end of
    its range, or its logit. So `z = 0` is the start and a unit of `z` is a large but sensible move,
    whatever the data's units. Every array may have leading axes, for a batch.
    """

    template: tuple[Diffusion, Noise | None]
    origin: Float[Array, " p"]
    scale: Float[Array, " p"]
    slots: tuple[Slot, ...] = static()
    has_start: bool = static()

    @classmethod
    def of(
        cls,
        model: Diffusion | type[Diffusion],
        noise: Noise | None,
        fixed: Mapping[str, ArrayLike] | None = None,
    ) -> Self:
        fixed = dict(fixed or {})
        _check_kinds(model, noise)
        free_noise = {f"noise.{name}" for name in noise.unknown} if noise else set()
        template = (_filled(model, fixed), noise and _filled(noise, {}))
        paths, structure = jax.tree.flatten_with_path(template)
        leaves, slots = [leaf for _, leaf in paths], []
        for index, (path, leaf) in enumerate(paths):
            if not eqx.is_inexact_array(leaf):
                continue
            name, span, free = _describe(template, path)
            if name in fixed:
                span.check(f"fixed[{name!r}]", fixed[name])
                leaves[index] = _as_floats(fixed[name], leaf.shape)
            free &= name not in fixed and (path[0].idx == 0 or name in free_noise)
            slots.append(Slot(name, index, leaf.shape, span, free))
        known = [slot.name for slot in slots]
        if strangers := fixed.keys() - set(known):
            raise ValueError(f"`fixed` names {sorted(strangers)}, but the parameters are {known}.")
        size = sum(len(slot.names) for slot in slots if slot.free)
        template = jax.tree.unflatten(structure, leaves)
        origin: Any = np.zeros(size)
        return cls(template, origin, origin + 1, tuple(slots), isinstance(model, Diffusion))

    def held(self) -> Self:
        """The space in which nothing is free."""
        slots = tuple(slot._replace(free=False) for slot in self.slots)
        nothing = self.origin[..., :0]
        return self._replace(origin=nothing, scale=nothing, slots=slots)

    @property
    def free(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.free]

    @property
    def names(self) -> tuple[str, ...]:
        return _coordinates(self.slots).names

    @property
    def ranges(self) -> tuple[Range, ...]:
        return _coordinates(self.slots).ranges

    @property
    def ends(self) -> Float[np.ndarray, "2 p"]:
        return _coordinates(self.slots).ends

    @property
    def places(self) -> Int[np.ndarray, " p"]:
        """Where each free number lies among the model's floating ones, and then the noise's."""
        return _coordinates(self.slots).places

    @property
    def is_noise(self) -> Bool[np.ndarray, " p"]:
        return _coordinates(self.slots).is_noise

    @property
    def is_level(self) -> Bool[np.ndarray, " p"]:
        """Which is the noise's standard deviation."""
        return _coordinates(self.slots).is_level

    @property
    def is_valid(self) -> Bool[Array, "*batch"]:
        leaves, batch = jax.tree.leaves(self.template), self.origin.shape[:-1]
        checked = [slot for slot in self.slots if slot.free or not slot.range.is_real]
        xp = array_module(self.template)
        inside = [s.range.contains(xp.asarray(leaves[s.leaf])).reshape(*batch, -1) for s in checked]
        return xp.concatenate([xp.ones((*batch, 1), bool), *inside], axis=-1).all(-1)

    def _split(self, vector: Any) -> list[Any]:
        """The piece of a vector's last axis that belongs to each free slot."""
        stops = np.cumsum([math.prod(slot.shape) for slot in self.free], dtype=int)
        return [vector[..., start:stop] for start, stop in zip([0, *stops], stops, strict=False)]

    def values(self, z: Float[Array, "*batch p"]) -> Float[Array, "*batch p"]:
        """The free parameters in their own units, in the order of `names`."""
        return constrain(self.ends, self.origin + self.scale * z)[0]

    def slopes(self, z: Float[Array, "*batch p"]) -> Float[Array, "*batch p"]:
        """The derivative of each value in its own coordinate."""
        return constrain(self.ends, self.origin + self.scale * z)[1] * self.scale

    def coordinates(self, values: Float[Array, "*batch p"]) -> Float[Array, "*batch p"]:
        """The inverse of `values`."""
        return (unconstrain(self.ends, values) - self.origin) / self.scale

    def build(self, values: Float[Array, "*batch p"]) -> tuple[Diffusion, Noise | None]:
        """The model and noise with the free parameters set to `values`."""
        leaves, structure = jax.tree.flatten(self.template)
        for slot, value in zip(self.free, self._split(values), strict=True):
            leaves[slot.leaf] = value.reshape(value.shape[:-1] + slot.shape)
        return jax.tree.unflatten(structure, leaves)

    def unpack(self, z: Float[Array, " p"]) -> tuple[Diffusion, Noise | None]:
        return self.build(self.values(z))


def constrain(ends: Any, raw: Any) -> tuple[Any, Any]:
    """Values within their ranges, and their slopes. A one-sided `raw` is a distance's logarithm."""
    sign = _sign(ends)
    values, slopes = from_line(ends, sign * raw)
    return values, sign * slopes


def unconstrain(ends: Any, values: Any) -> Any:
    return _sign(ends) * to_line(ends, values)


def _sign(ends: Any) -> Any:
    return 1 - 2 * ((ends[0] == -np.inf) & (ends[1] < np.inf))


def _as_floats(value: Any, shape: tuple[int, ...]) -> Any:
    xp = array_module(value)
    return xp.broadcast_to(xp.asarray(value, dtype=float), shape)


def _check_kinds(model: Any, noise: Any) -> None:
    if not issubclass(model if isinstance(model, type) else type(model), Diffusion):
        raise TypeError(
            f"`model` is {model!r}. Pass a Diffusion class, such as jd.CIR, or an instance of one."
        )
    if inspect.isabstract(model):
        raise TypeError(f"{model.__name__} is incomplete: write its `drift` and `volatility`.")
    if not isinstance(noise, Noise | None):
        raise TypeError(
            f"`noise` is {noise!r}. Pass Gaussian(sd=...) for a known level, Gaussian() to have "
            "it estimated, another law such as Laplace(), or None for no noise."
        )


def _filled(source: Any, fixed: Mapping[str, ArrayLike]) -> Any:
    """An instance of a module or its class, with placeholders where values are still unknown."""
    kind = source if isinstance(source, type) else type(source)
    module: Any = object.__new__(kind)  # the user's constructor must not see placeholders
    for field in dataclasses.fields(kind):
        value = getattr(source, field.name) if source is not kind else _default(field)
        if value is None and (source is kind or "range" in field.metadata):
            holds_module = isinstance(field.type, type) and issubclass(field.type, eqx.Module)
            if field.name not in fixed and (holds_module or not is_parameter(field)):
                raise ValueError(
                    f"{kind.__name__}.{field.name} has no value and cannot be guessed. Pass an "
                    "instance of the model, or give the field a default."
                )
            value = _placeholder(range_of(field))
        elif isinstance(value, float) or (isinstance(value, int) and is_parameter(field)):
            value = value if field.metadata.get("static") else np.asarray(value, dtype=float)
        object.__setattr__(module, field.name, value)
    return module


def _default(field: dataclasses.Field) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return None if field.default is dataclasses.MISSING else field.default


def _placeholder(span: Range) -> Float[np.ndarray, ""]:
    if span.is_finite:
        return np.asarray((span.low + span.high) / 2)
    return np.asarray(np.clip(1.0, span.low + 1, span.high - 1))


def _describe(template: Any, path: tuple[Any, ...]) -> tuple[str, Range, bool]:
    """A leaf's name, its range, and whether it is a parameter rather than a constant."""
    node, span, free = template, Range(), True
    for key in path:
        if isinstance(key, jax.tree_util.GetAttrKey):
            field = getattr(node, "__dataclass_fields__", {}).get(key.name)
            if field is not None:
                span, free = field.metadata.get("range", span), free and is_parameter(field)
            node = getattr(node, key.name)
        else:
            node = node[key.idx if isinstance(key, jax.tree_util.SequenceKey) else key.key]
    name = jax.tree_util.keystr(path[1:])[1:]
    return ("noise." if path[0].idx else "") + name, span, free
