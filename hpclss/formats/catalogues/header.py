"""The names and units of the columns, from the lines above a text catalogue's rows."""

import csv
import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

from hpclss.formats.catalogues.columns import Column
from hpclss.formats.catalogues.units import is_unit

_BRACKETS = r"\((?:[^()]|\([^()]*\))*\)|\[[^][]*\]"
_WORD = re.compile(rf'(?:"[^"]*"|[^\s,;|"(\[]+)(?:\s*(?:{_BRACKETS}))*')  # with the brackets that follow it
_COMMENT_MARK = re.compile(r"^\s*(?:[#%!]+|//)?")
_INTRODUCTION = re.compile(r"^\s*(?:(?:columns|cols|fields|names)\s*[=:]?|[a-z][a-z ]+:\s)\s*", re.IGNORECASE)
_SETTING = re.compile(r"[\w/]+\s*=\s*\S*(?:\s+[kMG]pc\S*)?|\s#\s.*")  # or a remark after the names
_LIST = re.compile(r"^\s*[(\[]\s*(['\"].*['\"])\s*[)\]]$")  # as Python prints one
_COLUMN_NUMBER = re.compile(r"^\s*(?:col(?:umn)?\s*)?[(\[]?(\d+)(?:[)\]:.=]|\s)[\s:=-]*(?=[^\W\d])", re.IGNORECASE)
_NUMBER_BEFORE_NAME = re.compile(r"(?<![^\s,])(?:\d+[:.)]\s*|[(\[]\d+[)\]]\s*)(?=[^\W\d])")
_UNIT_AFTER_NAME = re.compile(r"(?<=.)(?:[_/\s]|\sin\s)")
_PROSE = {"a", "an", "and", "at", "by", "for", "from", "of", "the", "to", "with", "is", "are", "was"}
_COORDINATE = re.compile(r"(?:pos|v|vel)?_?[xyz]", re.IGNORECASE)


def split_row(line: str, separator: str) -> list[str]:
    """Return the fields of a line. A space as `separator` stands for any run of spaces and tabs."""
    if separator == " ":
        line = line.replace("\t", " ").strip()
    return [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _flatten(entry: Any, key: str = "") -> list[str]:
    if isinstance(entry, dict):
        return [line for name, value in entry.items() for line in _flatten(value, name)]
    if isinstance(entry, list):
        return [line for value in entry for line in _flatten(value, key)]
    return [f"{key} = {entry}"]


def read_ecsv(lines: list[str]) -> tuple[list[Column], list[str]]:
    """Return the columns and the metadata, as `key = value`, of the YAML lines of an ECSV header."""
    import yaml

    header = yaml.load("\n".join(lines), yaml.BaseLoader)  # builds only strings, lists and dicts, whatever the tags
    columns = [Column(entry["name"], entry.get("unit", "")) for entry in header["datatype"]]
    return columns, _flatten(header.get("meta", {}))


def _as_column(label: str) -> Column:
    """Split a label such as `x (Mpc/h)`, `x_kpc`, `x(1)` or `pos[0]` into a name and a unit."""
    label = label.strip().strip("\"'")
    brackets = [group[1:-1].strip() for group in re.findall(_BRACKETS, label)]
    name = re.sub(_BRACKETS, "", label).strip(" /")
    if part := re.match(r"(?![vV]?[xyzXYZ]\[)\w+\[[0-2]\]", label):
        name = part[0]
    units = [text for text in brackets if not text.isdigit()]
    for mark in _UNIT_AFTER_NAME.finditer(name):
        if is_unit(name[mark.end() :]):
            return Column(name[: mark.start()].removesuffix(" in"), name[mark.end() :])
    return Column(name, " ".join(units))


def _split_words(line: str) -> list[Column]:
    """Read a line whose labels are single words, each perhaps followed by its unit."""
    line = re.sub(r"\sin\s+(\S+?)[,;]?(?:\s+and)?(?=\s|$)", r" (\1)", line)  # "x y z in Mpc/h"
    line = re.sub(r"\b(log|log10|ln)\s+(?=\w)", r"\1_", line)
    if _NUMBER_BEFORE_NAME.match(line.strip()):
        line = _NUMBER_BEFORE_NAME.sub("", line)
    columns: list[Column] = []
    for word in _WORD.findall(line):
        if columns and is_unit(word):
            columns[-1] = replace(columns[-1], unit=word)
        else:
            columns.append(_as_column(word))
    return columns


def _readings(line: str, separator: str) -> list[list[Column]]:
    """Return the ways to read a line as labels: split as the rows are, at other separators, and word by word."""
    marks = [mark for mark in dict.fromkeys([separator, ",", "\t"]) if mark != " " and mark in line]
    readings = [[_as_column(label) for label in split_row(line, mark)] for mark in marks]
    words = _split_words(line)
    if _lists_coordinates(words):  # "positions x y z and velocities vx vy vz"
        readings.append([word for word in words if word.name.lower() not in ("positions", "velocities", "and")])
    return [*readings, words]


def _are_names(columns: list[Column]) -> bool:
    """Whether these are names, and not a title, settings or units."""
    names = [column.name for column in columns if column.name]
    if not names or any(map(is_unit, names)):
        return False
    if _lists_coordinates(columns):
        return True
    return all(re.match(r"[^\W\d]", name) and name.lower() not in _PROSE for name in names)


def _count_coordinates(columns: list[Column]) -> int:
    return sum(bool(_COORDINATE.fullmatch(column.name)) for column in columns)


def _lists_coordinates(columns: list[Column]) -> bool:
    """Whether two coordinates are named in a row, as they are in a list of columns and not in a sentence."""
    return any(_count_coordinates(list(pair)) == 2 for pair in pairwise(columns))


def _fit_to_rows(columns: list[Column], numeric: list[bool]) -> list[Column] | None:
    """Return one column for each field of a row, or None. A separator may end the labels or the rows alone."""
    while len(columns) > len(numeric) and not columns[-1].name:
        columns = columns[:-1]
    if len(columns) == len(numeric) - 1 and not numeric[-1]:
        columns = [*columns, Column()]
    return columns if len(columns) == len(numeric) else None


def _one_name_a_line(lines: list[str], width: int) -> list[Column] | None:
    """Read a header of lines such as `1 x [Mpc/h]` or `column 2: y`."""
    columns = {}
    for line in lines:
        if number := _COLUMN_NUMBER.match(line):
            description = line[number.end() :]
            column = _split_words(description)[0]
            columns[int(number[1])] = replace(column, unit=column.unit or "".join(re.findall(_BRACKETS, description)))
    return [columns[number] for number in sorted(columns)] if len(columns) == width else None


def _row_of_units(lines: list[str], separator: str, width: int) -> list[str] | None:
    for line in lines:
        fields = split_row(line, separator if separator in line else " ")
        if len(fields) == width and sum(map(is_unit, fields)) >= 3 and not any(map(_COORDINATE.fullmatch, fields)):
            return [field.strip("[]()-") for field in fields]
    return None


def read_labels(header: list[str], separator: str, numeric: list[bool]) -> tuple[list[Column], str | None]:
    """Find the columns' names and units in a header.

    Args:
        header: The lines above the first row, commented out or not.
        separator: That of the rows.
        numeric: For each field of a row, whether it is a number.

    Returns:
        The columns, and any line that seems to name them but does not match the rows. Such a line must not be ignored.
    """
    lines = [_COMMENT_MARK.sub("", line).rstrip("\r\n") for line in header]
    labelled = [_LIST.sub(r"\1", _SETTING.sub("", _INTRODUCTION.sub("", line))) for line in lines]
    readings = [(line, columns) for line in labelled for columns in _readings(line, separator) if _are_names(columns)]
    fitting = [fitted for _, columns in readings if (fitted := _fit_to_rows(columns, numeric))]
    if listed := _one_name_a_line(lines, len(numeric)):
        fitting.append(listed)
    columns = max(reversed(fitting), key=_count_coordinates, default=[Column()] * len(numeric))
    if units := _row_of_units(labelled, separator, len(numeric)):
        columns = [replace(column, unit=unit or column.unit) for column, unit in zip(columns, units, strict=True)]
    unmatched = None
    if not fitting:
        doubtful = [line for line in labelled if _lists_coordinates(_split_words(line))]
        doubtful += [line for line, labels in readings if len(labels) >= 3 and _has_triple(labels)]
        unmatched = next((line.strip() for line in doubtful), None)
    return [replace(column, numeric=flag) for column, flag in zip(columns, numeric, strict=True)], unmatched


def _has_triple(columns: list[Column]) -> bool:
    """Whether the names hold a vector, such as `pos`, or three that differ in one character, such as `r1 r2 r3`."""
    names = [column.name.lower() for column in columns]
    stems = [re.sub(r"[xyz0-3]", "*", name) for name in names]
    return bool({"pos", "vel"} & set(names)) or any("*" in stem and stems.count(stem) >= 3 for stem in stems)
