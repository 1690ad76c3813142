"""Finding other people's files, and naming the file when one cannot be read."""

import gzip
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO, Any, TypeVar, cast

from hpclss.errors import InputError, nearest

NPY_MAGIC = b"\x93NUMPY"
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
GZIP_MAGIC = b"\x1f\x8b"
MOST_TABLE_BYTES = 1 << 30
_HEAD_BYTES = 1 << 16
_SMALLEST_USER_BLOCK = 512
_FILES_TRIED = 10

T = TypeVar("T")


@contextmanager
def reading(path: object) -> Iterator[None]:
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
    except Exception as error:  # NumPy, h5py and Astropy each have their own for a broken header
        raise InputError(f"{path}: damaged, or not laid out as its format should be ({error!r:.200})") from None


def is_gzipped(path: Path) -> bool:
    """Say whether the file is compressed with gzip, whatever its name."""
    with path.open("rb") as file:
        return file.read(len(GZIP_MAGIC)) == GZIP_MAGIC


def open_binary(path: Path) -> IO[bytes]:
    """Open a file for reading bytes, which are decompressed if it is gzipped."""
    return cast(IO[bytes], gzip.open(path)) if is_gzipped(path) else path.open("rb")


def head_of(path: Path) -> bytes:
    """Return the first 64 KiB of a file's decompressed contents, from which its format is recognised.

    An HDF5 file may begin with a user block of any power of two bytes. Its head starts after that block.
    """
    with open_binary(path) as file:
        head = file.read(_HEAD_BYTES)
        offset, size = _SMALLEST_USER_BLOCK, path.stat().st_size
        while offset < (len(head) if isinstance(file, gzip.GzipFile) else size) and not is_hdf5(head):
            file.seek(offset)
            if file.read(len(HDF5_MAGIC)) == HDF5_MAGIC:
                head = HDF5_MAGIC + file.read(_HEAD_BYTES - len(HDF5_MAGIC))
            offset *= 2
    if not head:
        raise ValueError("the file is empty")
    return head


def is_hdf5(head: bytes) -> bool:
    """Say whether `head`, from `head_of`, is that of an HDF5 file."""
    return head.startswith(HDF5_MAGIC)


def open_hdf5(path: Path) -> Any:
    """Open an HDF5 file for reading, even one that this or another process holds open. Return the `h5py.File`."""
    import h5py

    if is_gzipped(path):
        return h5py.File(io.BytesIO(read_bytes(path)))
    try:
        return h5py.File(path, "r", locking=False)
    except OSError:  # HDF5 shares a file within a process only if the locking agrees, and h5py's default is to lock
        return h5py.File(path, "r")


def read_bytes(path: Path) -> bytes:
    """Return the whole of a small file, decompressed."""
    too_large = ValueError(f"larger than the limit of {MOST_TABLE_BYTES >> 30} GiB for a file that is read whole")
    if path.stat().st_size > MOST_TABLE_BYTES:
        raise too_large
    with open_binary(path) as file:
        contents = file.read(MOST_TABLE_BYTES + 1 if isinstance(file, gzip.GzipFile) else -1)
    if len(contents) > MOST_TABLE_BYTES:
        raise too_large
    return contents


def read_text(path: Path) -> str:
    """Return the whole of a small text file, with each line ending in a newline character alone."""
    return io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()


def _natural_order(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]


def matching_files(pattern: Path) -> list[Path]:
    """Return the files that match a glob pattern, in the order of their names, with mock2 before mock10."""
    if pattern.is_file():
        return [pattern]
    folder = next(parent for parent in pattern.parents if parent.is_dir())  # brackets in its name are no pattern
    files = [path for path in folder.glob(str(pattern.relative_to(folder))) if not path.is_dir()]
    if not files:
        raise InputError(f"no file matches {pattern}")
    return sorted(files, key=_natural_order)


def choose_format(package: str, formats: tuple[str, ...], path: Path, name: str | None) -> ModuleType:
    """Return the module of `package` that reads `path`: the one named, or else the first that recognises it."""
    head = head_of(path)
    if name is not None and name not in formats:
        raise ValueError(f"unknown format '{name}'; {nearest(name, list(formats))}")
    for candidate in [name] if name else formats:
        module = import_module(f"{package}.{candidate}")
        if module.recognises(head):
            return module
    raise ValueError(f"not in the format {' or '.join([name] if name else formats)}")


def first_readable(paths: list[Path], read: Callable[[Path], T]) -> T:
    """Read the first file that can be read. A damaged one fails later in its own task, so that the rest are kept."""
    for path in paths[:_FILES_TRIED]:
        with suppress(InputError):
            return read(path)
    return read(paths[0])
