"""Users' numbers as float64, with NaN for every way of saying "missing"."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from ..numerics.tracing import is_traced

_NOT_NUMBERS = {
    "b": "true/false values. Pass the measurements, not a mask",
    "c": "complex numbers. Pass the real part or the modulus",
    "M": "dates. Pass the measurements as `y`, and the dates as `times`",
    "m": "durations. Divide them by a unit, such as pd.Timedelta(seconds=1)",
    "V": "records. Pass one of their fields",
}


def from_polars(values: Any) -> Any:
    """A polars series or frame as pandas has it. Its own `to_pandas` would need pyarrow."""
    if not type(values).__module__.startswith("polars."):
        return values
    if hasattr(values, "columns"):
        return pd.DataFrame({name: from_polars(values[name]) for name in values.columns})
    cells = values.to_list() if values.dtype.is_temporal() else values.to_numpy()
    return pd.Series(cells, name=values.name or None)


def as_numbers(values: Any, name: str) -> Any:
    """A float array of the same shape: a NumPy one unless `values` is traced."""
    if is_traced(values):
        return jnp.asarray(values, dtype=float)
    if np.ma.isMaskedArray(values):
        return as_numbers(np.where(np.ma.getmaskarray(values), np.nan, values.data), name)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"`{name}` mixes numbers with lists. Give one number a row.") from error
    if array.dtype.kind in _NOT_NUMBERS and not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"`{name}` holds {_NOT_NUMBERS[array.dtype.kind]}.")
    return np.asarray(_parsed(array, name) if array.dtype.kind in "OUST" else array, dtype=float)


def _parsed(array: np.ndarray, name: str) -> np.ndarray:
    cells = pd.Series(array.ravel().astype(object), dtype=object)
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    # NumPy spells NaN out in a list that also holds text.
    strays = np.flatnonzero(np.isnan(numbers) & cells.notna() & (cells.astype(str) != "nan"))
    if strays.size and array.ndim == 0:
        raise TypeError(
            f"`{name}` is {array.item()!r:.60}. Pass numbers: a list, an array or a pandas Series. "
            "Read a file with pandas first."
        )
    if strays.size:
        raise ValueError(
            f"`{name}` holds text or other non-numeric values: {cells[strays[0]]!r:.40} in row "
            f"{strays[0] % array.shape[-1]}, and {strays.size - 1} more. If they mean 'missing', "
            "use pd.to_numeric(..., errors='coerce'); otherwise read the file again with the "
            "right `header`, `decimal` or `thousands`."
        )
    return numbers.reshape(array.shape)
