"""Results by key, many to a file. A file is named after its own hash, so damage is always seen."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import h5py

from hpclss.core import Record
from hpclss.store.files import read_record, to_hdf5, write_atomically
from hpclss.store.keys import file_hash

_HASH_LENGTH = 32


def add_to_shelf(folder: Path, records: Mapping[str, Record], prefix: str = "") -> None:
    """Store `records` by key in one new file."""
    contents = to_hdf5(records)
    write_atomically(folder / f"{prefix}{hashlib.sha256(contents).hexdigest()[:_HASH_LENGTH]}.h5", contents)


def intact_files(folder: Path) -> list[Path]:
    """The files whose contents still match their name, in order of name."""
    return [path for path in sorted(folder.glob("*.h5")) if path.stem.endswith(file_hash(path)[:_HASH_LENGTH])]


@dataclass(frozen=True)
class Shelf(Mapping[str, Record]):
    """The results in a folder. Each is read from disk when asked for, so none has to stay in memory."""

    homes: dict[str, Path]

    def __getitem__(self, key: str) -> Record:
        return read_record(self.homes[key], key)

    def __contains__(self, key: object) -> bool:
        return key in self.homes

    def __iter__(self) -> Iterator[str]:
        return iter(self.homes)

    def __len__(self) -> int:
        return len(self.homes)


def open_shelf(folder: Path) -> Shelf:
    """What `folder` holds. The results in a damaged file count as missing."""
    homes = {}
    for path in intact_files(folder):
        with h5py.File(path, "r", locking=False) as file:
            homes.update(dict.fromkeys(file, path))
    return Shelf(homes)
