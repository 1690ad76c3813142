"""Reasons to doubt a result that are too weak to refuse it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Caution:
    """One reason for doubt: `kind` is a fixed name for programs, and `message` a sentence for the reader."""

    kind: str
    message: str


# The kinds of caution after which a result cannot be trusted, and the command line exits with status 3.
UNTRUSTWORTHY = ("misfit", "held_by_prior")
