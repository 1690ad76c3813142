"""Tasks that read users' files. A result is kept while the files' contents stay the same, wherever they move."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import xxhash

from hpclss.core import Record
from hpclss.errors import InputError
from hpclss.formats.files import reading
from hpclss.runner.keys import key_of
from hpclss.runner.packing import pack
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Task

CONTENTS = "contents"  # the field of a result that holds the hash of its files
ALSO = "also"  # the field that holds what was measured for other suites, by their names
_CHUNK = 1 << 20  # bytes


def file_status(path: Path) -> tuple[Path, int, int, int]:
    """Return what changes whenever a file may have. The time of its last change of status cannot be set by hand."""
    with reading(path):
        status = path.stat()
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _contents_hash(files: Sequence[Path]) -> Record:
    digest = xxhash.xxh3_128()  # SHA-256 would take a fifth as long as measuring a catalogue
    for path in files:
        with reading(path), path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                digest.update(chunk)
    return {CONTENTS: digest.hexdigest()}


@dataclass(frozen=True)
class FileTask(Task):
    """A task whose `key` is of its settings alone, and which reads `files`."""

    files: tuple[Path, ...]

    def _hash_and_compute(self) -> Record:
        before = [file_status(path) for path in self.files]
        record = _contents_hash(self.files) | self.compute()
        if before != [file_status(path) for path in self.files]:
            raise InputError(f"{self.name}: it changed while it was read; is it still being written?")
        return record

    @cached_property
    def as_found(self) -> Task:
        """The task for the files as they are now. Its result also has the hash of their contents."""
        status = key_of([file_status(path) for path in self.files])
        return Task(f"{self.key}-{status}", self.name, self._hash_and_compute)


def runnable(task: Task) -> Task:
    """Return `task` with a key that covers any files that it reads."""
    return task.as_found if isinstance(task, FileTask) else task


def adopt_moved_files(runner: Runner, kind: str, tasks: Sequence[Task]) -> None:
    """Give files that were moved, copied or touched the results that their contents have already had.

    That takes a reading of each file without a result, so it is done only if some result has lost its file.
    """
    file_tasks = [task for task in tasks if isinstance(task, FileTask)]
    stored, settings = runner.cache.keys(kind), {task.key for task in file_tasks}
    orphans = [key for key in stored - {task.as_found.key for task in file_tasks} if key.partition("-")[0] in settings]
    missing = [task for task in file_tasks if task.as_found.key not in stored]
    if not orphans or not missing:
        return
    earlier = {
        (key.partition("-")[0], record[CONTENTS]): record for key, record in runner.cache.read_all(kind, orphans)
    }
    hashing = [Task(task.as_found.key, task.name, partial(_contents_hash, task.files)) for task in missing]
    for task, hashed in zip(missing, runner.map("hashes", hashing), strict=True):
        if record := earlier.get((task.key, hashed[CONTENTS])):
            runner.cache.add(kind, task.as_found.key, pack(record))
