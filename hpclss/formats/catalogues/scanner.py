"""Decimal text to numbers in one compiled pass.

No library reads both EZmock's and aligned text within twice this time; `docs/speed.md` has the comparison.

Digits are taken eight at a time as one 64-bit word, so that no branch depends on how many a number has. The first
character is the word's lowest byte, and a test of all eight leaves its answers in their highest bits.
"""

# Numba's stubs describe neither its casts nor all of its options.
# mypy: disable-error-code="arg-type, call-arg, call-overload, operator, return-value"

from contextlib import suppress
from typing import Any

import numpy as np
from numba import float64, int64, njit, uint64
from numba.cpython.unsafe.numbers import trailing_zeros

from hpclss.core import Array

_NEWLINE, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _D, _E = b"\n #+-.0de"
_LOWER_CASE = 0x20
_MOST_EXPONENT = 200
_POWERS_OF_TEN = np.array([float(10**power) for power in range(_MOST_EXPONENT + 1)])
_EACH_BYTE, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_ONE, _EIGHT = np.uint64(1), np.uint64(8)  # unsigned positions spare Numba its test for negative indices

_inlined = njit(forceinline=True, error_model="numpy", _nrt=False)  # without counting references to the arrays


@_inlined
def _bytes_before(answers: Any) -> Any:
    """Count the bytes that come before the first whose highest bit is set, 0 to 8."""
    return uint64(trailing_zeros(answers & _HIGH_BITS)) // _EIGHT


@_inlined
def _is_below(word: Any, limit: int) -> Any:
    return (word - uint64(limit) * _EACH_BYTE) & ~word


@_inlined
def _decimal(digits: Any) -> Any:
    """Return the number that eight bytes of 0 to 9 spell. Neighbours join into pairs, then fours, then one."""
    digits = (digits * uint64(10) + (digits >> uint64(8))) & uint64(0x00FF00FF00FF00FF)
    digits = (digits * uint64(100) + (digits >> uint64(16))) & uint64(0x0000FFFF0000FFFF)
    return (digits * uint64(10_000) + (digits >> uint64(32))) & uint64(0xFFFFFFFF)


@_inlined
def _digits(words: Array, at: Any, value: float) -> tuple[float, Any]:
    """Return `value` continued by the digits at `at`, and where they end."""
    count = _EIGHT
    while count == _EIGHT:
        digits = words[at] ^ (uint64(_ZERO) * _EACH_BYTE)
        count = _bytes_before(digits | (digits + uint64(0x80 - 10) * _EACH_BYTE))
        half_shift = uint64(4) * (_EIGHT - count)  # one shift by all 64 bits would be undefined
        value = value * _POWERS_OF_TEN[count] + float64(int64(_decimal(digits << half_shift << half_shift)))
        at += count
    return value, at


@_inlined
def _sign(text: Array, at: Any) -> tuple[int, Any]:
    return 1 - 2 * (text[at] == _MINUS), at + uint64((text[at] == _MINUS) | (text[at] == _PLUS))


@_inlined
def _number(text: Array, words: Array, at: Any) -> tuple[float, Any]:
    """Return the number at `at`, to a few units in the last place, or NaN if there is none, and where it ends."""
    sign, start = _sign(text, at)
    value, at = _digits(words, start, 0.0)
    has_digits = at > start
    exponent = 0
    if text[at] == _POINT:
        start = at + _ONE
        value, at = _digits(words, start, value)
        has_digits |= at > start
        exponent = -int64(at - start)
    if text[at] | _LOWER_CASE == _E or text[at] | _LOWER_CASE == _D:
        exponent_sign, start = _sign(text, at + _ONE)
        power, at = _digits(words, start, 0.0)
        has_digits &= at > start
        exponent += exponent_sign * int64(min(power, 1e9))
    if not has_digits or abs(exponent) > _MOST_EXPONENT:
        return np.nan, at
    scale = _POWERS_OF_TEN[uint64(abs(exponent))]
    return sign * (value / scale if exponent < 0 else value * scale), at


@_inlined
def _end_of_field(words: Array, at: Any, separator: int) -> Any:
    """Return where the next separator, blank, quote or comment is."""
    count = _EIGHT
    while count == _EIGHT:
        word = words[at]
        count = _bytes_before(_is_below(word, _HASH + 1) | _is_below(word ^ (uint64(separator) * _EACH_BYTE), 1))
        at += count
    return at


@_inlined
def _after_blanks(text: Array, at: Any, separator: int) -> Any:
    """Return where the blanks at `at` end. A tab that separates fields is no blank."""
    stop = _NEWLINE if separator == _SPACE else separator
    while 0 < text[at] <= _SPACE and text[at] != _NEWLINE and text[at] != stop:
        at += _ONE
    return at


@njit(nogil=True, error_model="numpy", _nrt=False)
def _scan(text: Array, words: Array, start: int, separator: int, destinations: Array, rows: Array) -> tuple[int, int]:
    at = uint64(start)
    count = uint64(0)
    while at < text.size:
        line = int64(at)
        at = _after_blanks(text, at, separator)
        for field in range(destinations.size):
            if field and separator != _SPACE:
                if text[at] != separator:
                    return line, int64(count)
                at = _after_blanks(text, at + _ONE, separator)
            begun = at
            value = 0.0
            if destinations[field] < 0:
                at = _end_of_field(words, at, separator)
            else:
                value, at = _number(text, words, at)
                rows[count, uint64(destinations[field])] = value
            missing = at == begun and separator == _SPACE
            if np.isnan(value) or missing or (text[at] > _SPACE and text[at] != separator):
                return line, int64(count)
            at = _after_blanks(text, at, separator)
        if text[at] != _NEWLINE:
            return line, int64(count)
        at += _ONE
        count += _ONE
    return text.size, int64(count)


with suppress(RuntimeError):  # no folder can be written, so each process compiles it
    _scan.enable_caching()


def scan_rows(
    buffer: bytearray, start: int, end: int, separator: str, destinations: Array, rows: Array
) -> tuple[int, int]:
    """Read lines of plain numbers into `rows`, up to the first line that is anything else.

    Args:
        buffer: Holds whole lines from `start` to `end`, and at least 7 bytes more.
        separator: Between fields; a space stands for any run of spaces and tabs.
        destinations: For each field of a line, its column in `rows`, or −1 to skip it.
        rows: Shape (at least as many as the lines, columns).

    Returns:
        Where the first line that was not read starts, and how many were read.
    """
    words = np.ndarray((end,), "<u8", buffer, strides=(1,))  # the word that starts at each byte
    return _scan(np.frombuffer(buffer, np.uint8, end), words, start, ord(separator), destinations, rows)
