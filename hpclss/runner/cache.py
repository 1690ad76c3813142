"""Finished results by kind and key, in a folder or in memory."""

import time
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Set
from pathlib import Path

from hpclss.core import Record
from hpclss.runner.bundles import keys_in, read_bundle, write_bundle
from hpclss.runner.keys import code_key
from hpclss.runner.packing import unpack

SECONDS_BETWEEN_SAVES = 3.0
_MOST_UNSAVED_BYTES = 16 << 20


class Cache:
    """The results that the present code made. Those on disk are read when asked for, so none has to stay in memory.

    Args:
        folder: Where results are kept between jobs, with a subfolder for each kind. None keeps them in memory.
        saved_kinds: The kinds that are written to the folder, if not all. The others are only read from it.
    """

    def __init__(self, folder: Path | None = None, saved_kinds: Container[str] | None = None) -> None:
        self.folder = folder
        self._saved_kinds = saved_kinds
        self._files: dict[str, dict[str, Path]] = {}  # by kind and key
        self._unsaved: dict[str, dict[str, bytes]] = defaultdict(dict)
        self._unsaved_bytes = 0
        self._saved_at = time.monotonic()

    def is_saved(self, kind: str) -> bool:
        """Return whether results of this kind are written to the folder."""
        return self.folder is not None and (self._saved_kinds is None or kind in self._saved_kinds)

    def _file_of(self, kind: str) -> dict[str, Path]:
        # Whoever writes only some kinds shares the folder with other writers of them, and so has to look again.
        if kind not in self._files or kind in (self._saved_kinds or ()):
            paths = sorted((self.folder / kind).glob(f"{code_key(kind)}-*.h5")) if self.folder else []
            self._files[kind] = self._files.get(kind, {}) | {key: path for path in paths for key in keys_in(path)}
        return self._files[kind]

    def keys(self, kind: str) -> Set[str]:
        """Return the keys of the intact results of one kind."""
        return self._file_of(kind).keys() | self._unsaved[kind].keys()

    def read(self, kind: str, key: str) -> Record:
        """Return a result that `keys` has listed, or that was added."""
        return unpack(self._unsaved[kind].get(key) or read_bundle(self._files[kind][key])[key])

    def read_all(self, kind: str, keys: Iterable[str]) -> Iterator[tuple[str, Record]]:
        """Yield `keys` with their results, in the order that opens each file once."""
        files = self._files.get(kind, {})
        for key in sorted(keys, key=lambda key: files.get(key, Path())):
            yield key, self.read(kind, key)

    def add(self, kind: str, key: str, packed: bytes) -> None:
        """Keep a packed result. It reaches the disk with the others of the next few seconds, or on `save`."""
        self._unsaved[kind][key] = packed
        self._unsaved_bytes += len(packed)
        if self._unsaved_bytes > _MOST_UNSAVED_BYTES or time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        """Write the results that are waiting."""
        for kind, results in self._unsaved.items():
            if results and self.folder and self.is_saved(kind):
                path = write_bundle(self.folder / kind, code_key(kind), results)
                self._file_of(kind).update(dict.fromkeys(results, path))
                results.clear()
        self._unsaved_bytes = 0
        self._saved_at = time.monotonic()
