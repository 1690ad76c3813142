"""Our own files: records as HDF5, and writes that leave either the old file or the whole new one."""

import hashlib
import io
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpclss.core import Record

PARTIAL_SUFFIX = ".partial"


def write_atomically(path: Path, contents: bytes) -> None:
    """Write to a temporary name and then rename, so that a kill or a full disk never leaves half a file at `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def holds(path: Path, contents: bytes) -> bool:
    """Return whether `path` is a file with exactly these contents."""
    return path.is_file() and path.read_bytes() == contents


def file_hash(path: Path) -> str:
    """Return the SHA-256 of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _fill(group: h5py.Group, record: Mapping[str, Any]) -> None:
    for name, value in record.items():
        if isinstance(value, Mapping):
            _fill(group.create_group(name, track_order=True), value)
        elif isinstance(value, np.ndarray):
            group[name] = value
        elif value is not None:
            group.attrs[name] = value


def to_hdf5(record: Mapping[str, Any]) -> bytes:
    """Return an HDF5 file's bytes. Arrays become datasets, mappings groups, None nothing, and the rest attributes."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        _fill(file, record)
    return buffer.getvalue()


def _from_group(group: h5py.Group) -> Record:
    record = {name: value.item() if isinstance(value, np.generic) else value for name, value in group.attrs.items()}
    for name, item in group.items():
        record[name] = _from_group(item) if isinstance(item, h5py.Group) else item[()]
    return record


def read_record(source: Path | bytes) -> Record:
    """Read a file of `to_hdf5`, or its bytes. Lists and tuples come back as arrays.

    Files are never changed in place, so they need no lock.
    """
    with h5py.File(io.BytesIO(source) if isinstance(source, bytes) else source, "r", locking=False) as file:
        return _from_group(file)
