"""The two ways a run ends early on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A setting or a file is wrong. The message names the key or file, and the cause. Exit status 2."""


class StopRequested(Exception):
    """A signal or the wall-time limit ended the run, with finished work saved. Exit status 75."""


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Turn a ValueError into an InputError that names the setting or file that the bad value came from."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{key}: {error}") from None
