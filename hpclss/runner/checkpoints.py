"""The successive states of one long task."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hpclss.core import Record
from hpclss.runner.bundles import keys_in, read_bundle, write_bundle
from hpclss.runner.packing import pack, unpack


@dataclass(frozen=True)
class Checkpoints:
    """The last two states of a task, in case the newer is damaged. Without a `folder`, nothing is kept."""

    folder: Path | None

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("*.h5")) if self.folder else []

    def latest(self) -> tuple[int, Record | None]:
        """Return the number and state of the newest intact checkpoint, or (0, None)."""
        for path in reversed(self._files()):
            for number in keys_in(path):
                with suppress(OSError):  # a second run of the same task has moved on, and deleted it
                    return int(number), unpack(read_bundle(path)[number])
        return 0, None

    def save(self, number: int, state: Record) -> None:
        """Save `state` as checkpoint `number`, counted from 1."""
        if self.folder:
            with suppress(FileNotFoundError):  # a second run of the same task has finished, and discarded the folder
                write_bundle(self.folder, f"{number:08d}", {str(number): pack(state)})
        for path in self._files():
            if path.name < f"{number - 1:08d}":
                path.unlink(missing_ok=True)

    def discard(self) -> None:
        """Delete them, once the task's result is stored."""
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
