"""Decimal text to numbers in one compiled pass, several times faster than `numpy.loadtxt`."""

from typing import Any

import numpy as np
from numba import int64, njit, uint64

from hpclss.core import Array

_NEWLINE, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _D, _E = b"\n #+-.09de"
_LOWER_CASE = 0x20
_MOST_EXPONENT = 200
_POWERS_OF_TEN = np.array([float(10**power) for power in range(_MOST_EXPONENT + 1)])
_ONE, _TEN = np.uint64(1), np.uint64(10)  # unsigned positions spare Numba its test for negative indices
_FULL = np.uint64(10**17)  # more digits than these change no double, and would overflow
_inlined = njit(forceinline=True, error_model="numpy", _nrt=False)  # counting references would triple the time


@_inlined
def _digits(text: Array, at: Any, value: Any) -> tuple[Any, Any, int]:
    """`value` continued by the digits at `at`, where they end, and how many of them were left out."""
    left_out = 0
    while _ZERO <= text[at] <= _NINE:
        if value < _FULL:
            value = value * _TEN + uint64(text[at] - _ZERO)
        else:
            left_out += 1
        at += _ONE
    return value, at, left_out


@_inlined
def _sign(text: Array, at: Any) -> tuple[int, Any]:
    return 1 - 2 * (text[at] == _MINUS), at + uint64((text[at] == _MINUS) | (text[at] == _PLUS))


@_inlined
def _number(text: Array, at: Any) -> tuple[float, Any]:
    """The number at `at`, to two units in the last place, and where it ends. NaN if there is no plain number."""
    sign, start = _sign(text, at)
    mantissa, at, exponent = _digits(text, start, uint64(0))
    has_digits = at > start
    if text[at] == _POINT:
        start = at + _ONE
        mantissa, at, left_out = _digits(text, start, mantissa)
        exponent -= int64(at - start) - left_out
        has_digits |= at > start
    if text[at] | _LOWER_CASE == _E or text[at] | _LOWER_CASE == _D:
        exponent_sign, start = _sign(text, at + _ONE)
        power, at, _ = _digits(text, start, uint64(0))
        exponent += exponent_sign * int64(power)
        has_digits &= at > start
    if not has_digits or abs(exponent) > _MOST_EXPONENT:
        return np.nan, at
    value = float(sign * int64(mantissa))
    return value / _POWERS_OF_TEN[-exponent] if exponent < 0 else value * _POWERS_OF_TEN[exponent], at


@_inlined
def _after_blanks(text: Array, at: Any) -> Any:
    while text[at] <= _SPACE and text[at] != _NEWLINE and text[at] != 0:
        at += _ONE
    return at


@njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
def scan_rows(text: Array, start: int, separator: int, destinations: Array, rows: Array) -> tuple[int, int]:
    """Read lines of plain numbers into `rows`, up to the first line that is anything else.

    Args:
        text: Bytes that end with a newline.
        start: Where a line starts.
        separator: The byte between fields; a space stands for any run of spaces and tabs.
        destinations: For each field of a line, its column in `rows`, or −1 to skip it.
        rows: Shape (more than the lines in `text`, columns).

    Returns:
        Where the first line that was not read starts, and how many were read.
    """
    at, count = uint64(start), 0
    while at < text.size:
        line, at = int64(at), _after_blanks(text, at)
        for field in range(destinations.size):
            if field and separator != _SPACE:
                if text[at] != separator:
                    return line, count
                at = _after_blanks(text, at + _ONE)
            begun = at
            if destinations[field] < 0:
                while text[at] > _HASH and text[at] != separator:
                    at += _ONE
            else:
                value, at = _number(text, at)
                if np.isnan(value):
                    return line, count
                rows[count, uint64(destinations[field])] = value
            if at == begun or (text[at] > _SPACE and text[at] != separator):
                return line, count
            at = _after_blanks(text, at)
        if text[at] != _NEWLINE:
            return line, count
        at, count = at + _ONE, count + 1
    return text.size, count
