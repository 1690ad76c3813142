"""Finding other people's files, and naming the file when one cannot be read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpclss.errors import InputError

_HEAD_BYTES = 1 << 16


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn what goes wrong while reading `path` into an InputError that names it. Readers raise ValueError."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: neither UTF-8 text nor a binary format that hpclss reads") from None
    except KeyError as error:
        raise InputError(f"{path}: an entry is missing: {error.args[0]}") from None
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def head_of(path: Path) -> bytes:
    """The start of a file, from which its format is recognised."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise ValueError("the file is empty")
    return head


def _natural_order(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]


def matching_files(pattern: Path) -> list[Path]:
    """The files that match a glob pattern, with numbers in their names in numerical order: mock2 before mock10."""
    if pattern.is_file():
        return [pattern]
    folder = next(parent for parent in pattern.parents if parent.is_dir())  # brackets in its name are no pattern
    files = [path for path in folder.glob(str(pattern.relative_to(folder))) if not path.is_dir()]
    if not files:
        raise InputError(f"no file matches {pattern}")
    return sorted(files, key=_natural_order)
