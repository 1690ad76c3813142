"""The successive states of one long task. The last two are kept, in case the newer is damaged."""

from pathlib import Path

from hpclss.core import Record
from hpclss.store.files import read_record
from hpclss.store.shelf import add_to_shelf, intact_files


def latest_checkpoint(folder: Path) -> tuple[int, Record | None]:
    """The number and state of the newest intact checkpoint, or (0, None)."""
    files = intact_files(folder)
    return (int(files[-1].name.partition("-")[0]), read_record(files[-1], "state")) if files else (0, None)


def save_checkpoint(folder: Path, number: int, state: Record) -> None:
    """Save `state` as checkpoint `number`, counted from 1."""
    add_to_shelf(folder, {"state": state}, prefix=f"{number:08d}-")
    for path in intact_files(folder)[:-2]:
        path.unlink()
