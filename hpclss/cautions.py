"""Reasons to doubt a result that are too weak to refuse it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Caution:
    """One reason for doubt: `kind` is a fixed name for programs, and `message` a sentence for the reader."""

    kind: str
    message: str
