"""Files that each hold many packed results. A file is named after its own hash, so damage is always seen."""

import hashlib
from collections.abc import Mapping
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np

from hpclss.storage import file_hash, read_record, to_hdf5, write_atomically

_HASH_LENGTH = 32


def write_bundle(folder: Path, prefix: str, results: Mapping[str, bytes]) -> Path:
    """Write packed `results`, by key, to one new HDF5 file whose name starts with `prefix`, and return its path."""
    contents = to_hdf5(
        {
            "keys": np.array(list(results), "S"),
            "ends": np.cumsum([len(packed) for packed in results.values()]),
            "results": np.frombuffer(b"".join(results.values()), np.uint8),
        }
    )
    path = folder / f"{prefix}-{hashlib.sha256(contents).hexdigest()[:_HASH_LENGTH]}.h5"
    write_atomically(path, contents)
    return path


@cache
def _verified_keys(path: Path, _changed_at: int) -> list[str]:
    if not path.stem.endswith(file_hash(path)[:_HASH_LENGTH]):
        return []
    with h5py.File(path, "r", locking=False) as file:
        return file["keys"][()].astype(str).tolist()


def keys_in(path: Path) -> list[str]:
    """Return the keys in a bundle, or none if it is damaged. A process verifies each file once."""
    try:
        return _verified_keys(path, path.stat().st_ctime_ns)
    except OSError:
        return []


@lru_cache(maxsize=3)  # results are read in about the order in which they were written
def read_bundle(path: Path) -> dict[str, bytes]:
    """Return the packed results in an intact bundle, by key."""
    bundle = read_record(path)
    spans = zip(bundle["keys"].astype(str).tolist(), pairwise([0, *bundle["ends"]]), strict=True)
    return {key: bundle["results"][start:end].tobytes() for key, (start, end) in spans}
