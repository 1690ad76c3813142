"""The successive states of one long task. The last two are kept, in case the newer is damaged."""

from pathlib import Path

from hpclss.core import Record
from hpclss.store.files import read_record
from hpclss.store.shelf import add_to_shelf, is_intact, shelf_files


def _prefix(number: int) -> str:
    return f"{number:08d}-"


def latest_checkpoint(folder: Path) -> tuple[int, Record | None]:
    """The number and state of the newest intact checkpoint, or (0, None)."""
    newest = next(filter(is_intact, reversed(shelf_files(folder))), None)
    return (int(newest.name.partition("-")[0]), read_record(newest, "state")) if newest else (0, None)


def save_checkpoint(folder: Path, number: int, state: Record) -> None:
    """Save `state` as checkpoint `number`, counted from 1."""
    add_to_shelf(folder, {"state": state}, prefix=_prefix(number))
    for path in shelf_files(folder):
        if path.name < _prefix(number - 1):
            path.unlink(missing_ok=True)
