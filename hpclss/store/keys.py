"""Keys: a hash of everything that a result depends on."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

# Raise this when a change to the code changes what a stored task would return, so that no old result is reused.
RESULTS_REVISION = 2


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Path):
        return str(value)
    raise TypeError(f"cannot make a key from {type(value).__name__}")


def key_of(*dependencies: Any) -> str:
    """A key for settings, dataclasses, arrays, paths and plain values, nested in any way."""
    text = json.dumps([RESULTS_REVISION, dependencies], default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def file_hash(path: Path) -> str:
    """The SHA-256 of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
