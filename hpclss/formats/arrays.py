"""Arrays given from Python in place of files."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from pydantic_core import core_schema

from hpclss.core import Array


@dataclass(frozen=True)
class InputArray:
    """A read-only copy of a user's array. It is compared, hashed and recorded by its contents.

    Attributes:
        values: The numbers, as float64.
        sha256: The hash of the shape, the names and the numbers.
        names: The names of the last axis, where the array had named fields or columns.
    """

    values: Array = field(compare=False, repr=False)
    sha256: str
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"the array of shape {self.values.shape}"

    def describe(self) -> dict[str, Any]:
        """Return the shape and the hash, which stand for the array in stored settings."""
        return {"shape": list(self.values.shape), "sha256": self.sha256}

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        serialiser = core_schema.plain_serializer_function_ser_schema(cls.describe)
        return core_schema.no_info_plain_validator_function(copy_array, serialization=serialiser)


Origin = Path | InputArray  # where numbers are read from


def _column_labels(table: Any) -> tuple[str, ...]:
    """Return the names of a data frame's columns, if they are words."""
    labels = tuple(getattr(table, "columns", ()))
    return labels if all(isinstance(label, str) for label in labels) else ()


def copy_array(array: Any) -> InputArray:
    """Copy an array or nested lists. Masked values become NaN, and complex ones their real parts."""
    if isinstance(array, InputArray):
        return array
    names = getattr(getattr(array, "dtype", None), "names", None) or ()
    try:
        numbers = np.ma.asarray(structured_to_unstructured(array) if names else array)
    except (ValueError, TypeError):
        raise ValueError("expected an array of numbers whose rows have one length") from None
    if numbers.dtype.kind not in "fiuc" or not numbers.ndim or not numbers.size:
        raise ValueError(f"expected an array of numbers, not {array!r:.60}")
    names = names or _column_labels(array)
    values = np.array(np.ma.filled(numbers.real.astype(float), np.nan), order="C")
    values.flags.writeable = False
    digest = hashlib.sha256(repr((values.shape, names)).encode())
    digest.update(values.data)
    return InputArray(values, digest.hexdigest(), names)
