"""The two ways in which a run ends early on purpose, and the wording of messages about bad input."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """A setting or a file is wrong. The message names the key or file, and the cause. Exit status 2."""


class StopRequested(Exception):
    """A signal or the wall-time limit ended the run, with finished work saved. Exit status 75."""


@contextmanager
def error_context(key: str) -> Iterator[None]:
    """Turn a ValueError into an InputError that names the setting or file that the bad value came from."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{key}: {error}") from None


def nearest(word: object, choices: list[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(word).lower(), by_lower, n=1)
    return f"did you mean '{by_lower[close[0]]}'?" if close else f"choose from {', '.join(choices)}"


def check_choice(key: str, value: object, choices: Collection[Any]) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in choices:
        raise InputError(f"{key}: unknown value {value!r}; {nearest(value, [str(choice) for choice in choices])}")
