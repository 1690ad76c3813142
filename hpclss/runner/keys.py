"""Keys: hashes of everything that a result depends on, its code included."""

import dataclasses
import hashlib
import json
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

_PACKAGE = Path(__file__).parents[1]
_SOURCES = (".py", ".json", ".html", ".css")

_LINEAR = ("core.py", "cosmology")
_MODEL = (*_LINEAR, "numerics", "theory", "observables", "emulator", "data.py")
_MEASURING = tuple(f"pipeline/suites/{part}" for part in ("boxes.py", "catalogues.py", "surveys"))
_WINDOWS = tuple(f"theory/{part}.py" for part in ("shapes", "geometry", "loops", "profile"))
_MOCKS = (
    *_LINEAR,
    "numerics",
    "formats",
    "measure",
    "mocks",
    "survey",
    "consistency/repeats.py",
    *_MEASURING,
    *_WINDOWS,
)
_BESIDE_THE_FIT = ("api.py", "cli", "cobaya.py", "examples", "names.py", "report", "runner", "wording.py")
_FIT = tuple(sorted(path.name for path in _PACKAGE.glob("[!_]*") if path.name not in _BESIDE_THE_FIT))

# The parts of the package, and the libraries, whose code decides each kind of result. Any other kind is part of a fit.
CODE_OF: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "linear": (_LINEAR, ("classy",)),
    "mocks": (_MOCKS, ("classy",)),
    "covariance": (_MOCKS, ("classy",)),
    "interpolator": (_MODEL, ("classy",)),
    "loops": (_MODEL, ("classy",)),
    "emulator": (_MODEL, ("classy",)),
    "fit": (_FIT, ("classy", "emcee", "pymultinest")),
    "report": (("report", "names.py", "wording.py"), ()),
}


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
    """Return a hash of settings, dataclasses, arrays, paths and plain values, nested in any way."""
    return hashlib.sha256(json.dumps(dependencies, default=_plain).encode()).hexdigest()[:32]


@cache
def _source_hash(part: str) -> str:
    digest = hashlib.sha256()
    for path in [_PACKAGE / part, *sorted((_PACKAGE / part).rglob("*"))]:
        if path.suffix in _SOURCES:
            digest.update(path.read_bytes())
    return digest.hexdigest()


@cache
def library_version(name: str) -> str | None:
    """Return the version of an installed library without importing it, or None if it has no record."""
    with suppress(PackageNotFoundError):
        return version(name)
    return None


@cache
def code_key(kind: str) -> str:
    """Return a hash of the code that makes results of this `kind`, so that other code never reuses them."""
    parts, libraries = CODE_OF.get(kind, CODE_OF["fit"])
    return key_of([_source_hash(part) for part in parts], [library_version(name) for name in libraries])[:12]
