"""The free parameters of a model and its noise, as one unconstrained vector."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from .fields import Range, is_parameter, range_of
from .models import Diffusion
from .noise import Noise
from .numerics.tracing import is_traced, reads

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


class ParameterSpace(eqx.Module):
    """Maps an unconstrained vector `z` to a model and a noise law.

    The free parameters are `range.constrain(origin + scale * z)`, so `z = 0` is the start and a
    unit of `z` is a large but sensible move, whatever the data's units.
    """

    template: tuple[Diffusion, Noise | None]
    origin: Float[Array, " p"]
    scale: Float[Array, " p"]
    slots: tuple[Slot, ...] = eqx.field(static=True)
    has_start: bool = eqx.field(static=True)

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
        if size == 0:
            raise ValueError("Every parameter is fixed: leave at least one out of `fixed`.")
        template = jax.tree.unflatten(structure, leaves)
        origin: Any = np.zeros(size)
        return cls(template, origin, origin + 1, tuple(slots), isinstance(model, Diffusion))

    @property
    def free(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.free]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for slot in self.free for name in slot.names)

    @property
    def ranges(self) -> list[Range]:
        return [slot.range for slot in self.free for _ in slot.names]

    @property
    def is_noise(self) -> Bool[np.ndarray, " p"]:
        return np.array([name.startswith("noise.") for name in self.names])

    @property
    def in_drift_alone(self) -> Bool[np.ndarray, " p"]:
        model = self.template[0]
        arrays = [index for index, leaf in enumerate(jax.tree.leaves(model)) if eqx.is_array(leaf)]
        read = reads(lambda model, x: model.volatility(x), model, np.ones(()))
        unread = {index for index, is_read in zip(arrays, read, strict=False) if not is_read}
        return np.array([slot.leaf in unread for slot in self.free for _ in slot.names])

    @property
    def given(self) -> Float[Array, " p"]:
        """The free parameters' values in the template."""
        leaves = jax.tree.leaves(self.template)
        return jnp.concatenate([jnp.ravel(leaves[slot.leaf]) for slot in self.free])

    @property
    def is_valid(self) -> Bool[Array, ""]:
        leaves = jax.tree.leaves(self.template)
        checked = [slot for slot in self.slots if slot.free or not slot.range.is_real]
        return jnp.array([s.range.contains(leaves[s.leaf]).all() for s in checked]).all()

    def _split(self, vector: Any) -> list[Any]:
        """The piece of a vector's last axis that belongs to each free slot."""
        stops = np.cumsum([len(slot.names) for slot in self.free])
        return [vector[..., start:stop] for start, stop in zip([0, *stops], stops, strict=False)]

    def values(self, z: Float[Array, " p"]) -> Float[Array, " p"]:
        """The free parameters in their own units, in the order of `names`."""
        pieces = zip(self.free, self._split(self.origin + self.scale * z), strict=True)
        return jnp.concatenate([slot.range.constrain(raw) for slot, raw in pieces])

    def slopes(self, z: Float[Array, " p"]) -> Float[Array, " p"]:
        """The derivative of each value in its own coordinate."""
        return jax.jvp(self.values, (z,), (jnp.ones_like(z),))[1]

    def coordinates(self, values: Float[Array, " p"]) -> Float[Array, " p"]:
        """The inverse of `values`."""
        pieces = zip(self.free, self._split(values), strict=True)
        raw = jnp.concatenate([slot.range.unconstrain(value) for slot, value in pieces])
        return (raw - self.origin) / self.scale

    def build(self, values: Float[Array, "*batch p"]) -> tuple[Diffusion, Noise | None]:
        """The model and noise with the free parameters set to `values`."""
        leaves, structure = jax.tree.flatten(self.template)
        for slot, value in zip(self.free, self._split(values), strict=True):
            leaves[slot.leaf] = value.reshape(value.shape[:-1] + slot.shape)
        return jax.tree.unflatten(structure, leaves)

    def unpack(self, z: Float[Array, " p"]) -> tuple[Diffusion, Noise | None]:
        return self.build(self.values(z))


def _as_floats(value: Any, shape: tuple[int, ...]) -> Any:
    xp: Any = jnp if is_traced(value) else np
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
