"""Dictionaries pickled in `.npy` files, read without running anything in them."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from hpclss.formats.files import NPY_MAGIC, read_bytes

# All that a file may name, each standing for something that only holds numbers. None of it is imported by name.
_STAND_INS: dict[str, Any] = {
    "numpy.ndarray": None,  # only ever an argument of _reconstruct
    "numpy.dtype": lambda code, *_: np.dtype(code, copy=True),
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, raw: np.frombuffer(raw, dtype)[0],
    "builtins.complex": complex,
}


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return _STAND_INS[f"{module}.{name}".replace("numpy._core", "numpy.core")]
        except KeyError:
            raise ValueError(f"its pickle names {module}.{name}, but only arrays and plain values are read") from None


def is_pickled(head: bytes) -> bool:
    """Say whether a file that starts with `head` is a `.npy` of Python objects."""
    return head.startswith(NPY_MAGIC) and b"'|O'" in head[:128]


def read_pickled(path: Path) -> dict[str, Any]:
    """Return the dictionary that `numpy.save` wrote."""
    with io.BytesIO(read_bytes(path)) as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        try:
            state = _PlainDataUnpickler(file).load().item()
        except (pickle.UnpicklingError, EOFError, TypeError, AttributeError, IndexError, OverflowError) as error:
            raise ValueError(f"truncated or damaged ({error})") from None
    if not isinstance(state, dict):
        raise ValueError(f"holds a pickled {type(state).__name__}, not a dictionary")
    return state
