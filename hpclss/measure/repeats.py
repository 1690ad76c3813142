"""Rows that a catalogue holds twice, told apart from satellites that share a halo's position.

A repeated point adds to the shot noise, and the part that it adds is not subtracted.
"""

from collections.abc import Callable

import numpy as np

from hpclss.core import Array
from hpclss.errors import InputError

_MOST_POINTS = 1 << 15  # that are compared
_HARMLESS_COUNT = 10
_HARMLESS_FRACTION = 0.003
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, for Knuth's multiplicative hashing


def check_repeats(positions: Array, read_others: Callable[[], tuple[Array | None, bool]]) -> None:
    """Raise InputError if more than a few rows repeat earlier ones.

    Args:
        positions: Shape (n, 3).
        read_others: Returns the other columns, shape (n, m) or None, and whether they are velocities. It is called
            only if positions repeat. Satellites move within their halo, so rows with the same velocity too are copies.
    """
    rows = _sample_by_value(positions)
    hashes = _hash_rows(positions[rows])
    if _is_harmless(hashes):
        return
    doubled = _multiplicities(hashes).min() > 1
    others, are_velocities = read_others()
    if others is not None and (are_velocities or not doubled):
        hashes = _hash_rows(np.column_stack([positions[rows], others[rows]]))
        if _is_harmless(hashes):
            return
    if are_velocities or doubled or _repeat_in_runs(positions, rows, hashes) or _repeat_evenly(hashes):
        share = 1 - len(np.unique(hashes)) / len(hashes)
        raise InputError(
            f"{share:.1%} of its rows repeat earlier ones; was it written twice, or joined from parts that overlap? "
            "If they are distinct objects, set 'allow_repeats'"
        )


def _sample_by_value(positions: Array) -> Array:
    """Return the indices of some rows, chosen by the bits of x so that all the copies of a row are in or out."""
    if len(positions) <= _MOST_POINTS:
        return np.arange(len(positions))
    mixed = positions[:, 0].astype(np.float32).view(np.uint32)
    mixed *= np.uint32(_MIXER >> np.uint64(32))
    return np.flatnonzero(mixed < 2**32 * _MOST_POINTS // len(positions))


def _hash_rows(table: Array) -> Array:
    hashes = np.zeros(len(table), np.uint64)
    for column in table.T:
        hashes = (hashes ^ column.astype(np.float64).view(np.uint64)) * _MIXER
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _multiplicities(hashes: Array) -> Array:
    return np.unique(hashes, return_counts=True)[1]


def _is_harmless(hashes: Array) -> bool:
    repeats = np.count_nonzero(np.diff(np.sort(hashes)) == 0)
    return bool(repeats <= max(_HARMLESS_COUNT, _HARMLESS_FRACTION * len(hashes)))


def _repeat_in_runs(positions: Array, rows: Array, hashes: Array) -> bool:
    """Whether the row before a copy is nearly always a copy of the row before its original, as in a repeated block."""
    order = np.argsort(hashes, kind="stable")
    same = np.diff(hashes[order]) == 0
    originals = rows[order[:-1][same]]
    copies = rows[order[1:][same]]
    continued = (positions[originals - 1] == positions[copies - 1]).all(axis=1)
    continued &= (positions[copies - 1] != positions[copies]).any(axis=1)
    return bool(continued.mean() > 0.8)


def _repeat_evenly(hashes: Array) -> bool:
    """Whether rows come in pairs but hardly ever in threes. Haloes with one satellite imply some with two."""
    multiplicities = _multiplicities(hashes)
    poisson_triples = np.count_nonzero(multiplicities == 2) ** 2 / (2 * len(multiplicities))
    return bool(poisson_triples > 10 and np.count_nonzero(multiplicities > 2) < 0.1 * poisson_triples)
