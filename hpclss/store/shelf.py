"""Results by key, many to a file. A file is named after its own hash, so damage is always seen."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import h5py

from hpclss.core import Record
from hpclss.store.files import read_record, to_hdf5, write_atomically
from hpclss.store.keys import file_hash

_HASH_LENGTH = 32


def add_to_shelf(folder: Path, records: Mapping[str, Record], prefix: str = "") -> Path:
    """Store `records` by key in one new file, and return it."""
    contents = to_hdf5(records)
    path = folder / f"{prefix}{hashlib.sha256(contents).hexdigest()[:_HASH_LENGTH]}.h5"
    write_atomically(path, contents)
    return path


def shelf_files(folder: Path) -> list[Path]:
    """The files in `folder`, intact or not, in order of name."""
    return sorted(folder.glob("*.h5"))


def is_intact(path: Path) -> bool:
    """Whether the file can be read, and its contents still match its name."""
    try:
        return path.stem.endswith(file_hash(path)[:_HASH_LENGTH])
    except OSError:
        return False


@cache
def _keys_in(path: Path, _changed_at: int) -> list[str]:
    """A fit opens the same shelf many times, and a full grid is gigabytes, so each file is verified once."""
    if not is_intact(path):
        return []
    with h5py.File(path, "r", locking=False) as file:
        return list(file)


def homes_in(paths: Iterable[Path]) -> dict[str, Path]:
    """The file of each key. The results in a damaged file count as missing."""
    return {key: path for path in paths for key in _keys_in(path, path.stat().st_ctime_ns)}


@dataclass(frozen=True)
class Shelf(Mapping[str, Record]):
    """The results in a folder. Each is read from disk when asked for, so none has to stay in memory.

    Attributes:
        aliases: Other keys by which some of them can be read.
    """

    homes: dict[str, Path]
    aliases: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, key: str) -> Record:
        key = self.aliases.get(key, key)
        return read_record(self.homes[key], key)

    def __contains__(self, key: object) -> bool:
        return key in self.homes

    def __iter__(self) -> Iterator[str]:
        return iter(self.homes)

    def __len__(self) -> int:
        return len(self.homes)


def open_shelf(folder: Path) -> Shelf:
    """What `folder` holds intact."""
    return Shelf(homes_in(shelf_files(folder)))
