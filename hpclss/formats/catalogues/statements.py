"""What a catalogue states of its units, its box and its redshift, matched against the settings."""

import re
from collections.abc import Sequence
from math import isclose

from hpclss.formats.catalogues.columns import Column
from hpclss.formats.catalogues.units import LengthUnit, has_factor, is_unit, length_unit, speed_unit

_NUMBER = r"(\d+\.?\d*(?:e[-+]?\d+)?)(?![\d.]|\s*(?:-|to)\s*\d)"  # but not the start of a range
_BOX_KEY = (
    r"box[ _-]?(?:size|length|side)(?:_?h_?mpc|_?mpc_?h)?|l_?box|(?:box|l)(?=\s*[=:]\s*(?:\d{3}|[\d.]+\s*[kmg]pc))"
)
_REDSHIFT_KEY = r"redshift|z_?(?:snap|snapshot|box|mock|sim)"
_BOX_TOLERANCE = 1e-3
_REDSHIFT_TOLERANCE = 0.01  # in ln(1 + z); snapshots are known by round numbers
_PLAUSIBLE_H = (0.5, 0.9)
_NO_UNIT = ("", "comoving", "peculiar", "float", "double", "none", "-")


def _stated_numbers(header: Sequence[str], key: str) -> list[tuple[float, str]]:
    """Return each number that the header gives for the pattern `key`, with the text that may hold its unit."""
    pattern = rf"(?<![\w/-])(?:{key})\s*([(\[][^)\]]*[)\]])?\s*[=:]?\s*[(\[]?{_NUMBER}([^,;=]{{0,12}})"
    matches = [match for line in header for match in re.finditer(pattern, line, re.IGNORECASE)]
    return [(float(match[2]), match[1] or match[3]) for match in matches]


def _remarks(header: Sequence[str], subject: str) -> list[str]:
    """Return what follows each mention of the pattern `subject` in the header, and then of units in general."""
    patterns = (rf"(?:{subject})([^=]*=?[^=]*)", r"^units?\s*(?:[=:]|are|in)([^=]*)")
    matches = [re.search(pattern, line, re.IGNORECASE) for pattern in patterns for line in header]
    return [re.split(_BOX_KEY, match[1], flags=re.IGNORECASE)[0] for match in matches if match]


def _stated_length_unit(columns: Sequence[Column], header: Sequence[str]) -> LengthUnit | None:
    units = set()
    for column in columns:
        if (unit := length_unit(column.unit)) and not has_factor(column.unit):
            units.add(unit)
        elif column.unit.lower() not in _NO_UNIT:
            raise ValueError(
                f"the unit of '{column.name}', '{column.unit}', is not a known one of length: set 'length_unit'"
            )
    if len(units) > 1:
        raise ValueError(f"its positions differ in their units: {', '.join(column.unit for column in columns)}")
    remarks = _remarks(header, r"position|coordinate|length_?units?|unit_?length|pos_?units?|\bx[\s,]+y[\s,]+z\b")
    remarks += _remarks(header, "lengths|distances") + [line for line in header if is_unit(line)]
    of_box = [length_unit(text) for _, text in _stated_numbers(header, _BOX_KEY)]
    if any(unit and not unit.over_h for unit in of_box):
        remarks.append("Mpc")
    return next(filter(None, [*units, *map(length_unit, remarks)]), None)


def position_scale(columns: Sequence[Column], header: Sequence[str], setting: float | None) -> float:
    """Return the unit of the positions in Mpc/h.

    Args:
        columns: Those of x, y and z.
        header: The file's header.
        setting: The user's `length_unit`, which is needed where the file's unit is unknown or lacks h.
    """
    unknown = any(column.unit and (has_factor(column.unit) or not length_unit(column.unit)) for column in columns)
    if setting is not None and unknown:
        return setting
    unit = _stated_length_unit(columns, header)
    if unit is None:
        return setting or 1.0
    if unit.over_h:
        if setting is not None and not isclose(setting, unit.size):
            raise ValueError(
                f"states a unit of {unit.size:g} Mpc/h for its positions, but 'length_unit' is {setting:g}"
            )
        return unit.size
    if setting is None:
        factor = "h" if unit.size == 1 else f"{unit.size:g} h"
        raise ValueError(
            f"states a unit of {unit.size:g} Mpc for its positions, and not Mpc/h: set 'length_unit' to the value of "
            f"{factor} to convert them (or to {unit.size:g} if the label only leaves out the h), with box_size in Mpc/h"
        )
    return setting


def velocity_scale(used: Column, columns: Sequence[Column], header: Sequence[str]) -> float:
    """Return the unit in km/s of the velocity column `used`. One label may stand for all the velocity `columns`."""
    if used.unit.lower() not in _NO_UNIT and (has_factor(used.unit) or not speed_unit(used.unit)):
        raise ValueError(f"the unit of '{used.name}', '{used.unit}', is not km/s, m/s or cm/s")
    texts = [column.unit for column in (used, *columns)] + _remarks(header, r"veloc|vel_?unit|\bv_?[xz]\b")
    return next(filter(None, map(speed_unit, texts)), 1.0)


def match_box_size(header: Sequence[str], box_size: float, scale: float) -> None:
    """Refuse a header that states another box size. `scale` is the unit of the file's positions, Mpc/h."""
    for value, text in _stated_numbers(header, _BOX_KEY):
        unit = length_unit(text)
        sizes = [value * unit.size] if unit else [value, value / 1e3, value * 1e3]  # Mpc/h, kpc/h or Gpc/h
        if any(isclose(size, box_size, rel_tol=_BOX_TOLERANCE) for size in [*sizes, value * scale]):
            continue
        if unit and not unit.over_h and _PLAUSIBLE_H[0] < box_size / sizes[0] < _PLAUSIBLE_H[1]:
            continue  # the points will show whether they fill the box
        raise ValueError(f"its header states a box size of {value:g}, but box_size is {box_size:g} Mpc/h")


def stated_redshift(header: Sequence[str]) -> float | None:
    """Return the redshift that the header states, as such or as a scale factor."""
    redshifts = [value for value, _ in _stated_numbers(header, _REDSHIFT_KEY)]
    if not _stated_numbers(header, r"x(?=\s*[=:])"):  # beside x, z is a coordinate
        redshifts += [value for value, _ in _stated_numbers(header, r"z(?=\s*[=:])")]
    redshifts += [1 / value - 1 for value, _ in _stated_numbers(header, "scale[ _-]?factor") if 0 < value <= 1]
    return next(iter(redshifts), None)


def match_redshift(header: Sequence[str], z: float) -> None:
    """Refuse a header that states another redshift."""
    stated = stated_redshift(header)
    if stated is not None and not isclose(1 + stated, 1 + z, rel_tol=_REDSHIFT_TOLERANCE):
        raise ValueError(f"its header states a redshift of {stated:g}, but the suite is at z = {z:g}")


def match_point_count(header: Sequence[str], points: int) -> None:
    """Refuse a file with fewer points than EZmock's NUM_TOT, which counts those of all the chunks of a box."""
    for total, _ in _stated_numbers(header, "num_tot"):
        if points < total:
            raise ValueError(f"holds {points} of the {total:.0f} points that its header states; is it part of a box?")
