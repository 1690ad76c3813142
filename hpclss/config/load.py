"""Read a parameter file, or a dictionary with its keys. It is checked once, here, so that no later code has to."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, ReusedAnchorWarning, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from hpclss.config.analysis import Analysis
from hpclss.errors import InputError, check_choice
from hpclss.schema import describe_errors

LARGEST_FILE = 1 << 20  # bytes
MOST_VALUES = 100_000  # after aliases are expanded
# The sections from which `--set` removes an entry by null
_REMOVABLE = re.compile(r"tracers|suites|external|cosmology\.vary|tracers\..+\.observables")
_TEXT = "tag:yaml.org,2002:str"
_EMPTY = ""  # what a key with nothing after it holds, so that it is not taken for a deliberate null


class _Composer(Composer):
    """Read keys as text, refuse a repeated one even beside a merge key, and tell an empty value from null."""

    def compose_mapping_node(self, anchor: Any) -> MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise MarkedYAMLError(problem="a key must be a word", problem_mark=key.start_mark)
            if key.value in seen:
                raise MarkedYAMLError(problem=f"the key '{key.value}' is repeated", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value != "<<":
                key.tag = _TEXT
            if value.value == _EMPTY:
                value.tag = _TEXT
        return node


def _plain_copy(settings: Any, source: object) -> Any:
    """Copy settings into new dictionaries and lists of Python's own values. Arrays of data stay as they are.

    Aliases become separate, so that overriding one leaves the others alone.
    """
    remaining = MOST_VALUES

    def copy(value: Any, path: tuple[str, ...]) -> Any:
        nonlocal remaining
        if (remaining := remaining - 1) < 0:
            raise InputError(f"{source}: holds more than {MOST_VALUES} values")
        if isinstance(value, Mapping):
            return {str(key): copy(item, (*path, str(key))) for key, item in value.items()}
        if path[-1:] in (("array",), ("k",)) or path[-2:-1] == ("tables",) or getattr(value, "ndim", 0) > 1:
            return value
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        return [copy(item, path) for item in value] if isinstance(value, list | tuple | range) else value

    try:
        return copy(settings, ())
    except RecursionError:
        raise InputError(f"{source}: not valid YAML or settings: a section contains itself") from None


def _parse(text: str | bytes, source: object) -> Any:
    """Return the values in a YAML 1.2 document. `source` names it in messages."""
    parser = YAML(typ="safe", pure=True)
    parser.Composer = _Composer
    try:
        with warnings.catch_warnings(action="error", category=ReusedAnchorWarning):
            document = parser.load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: {error.problem}") from None
    except (YAMLError, ReusedAnchorWarning, ValueError, LookupError, AssertionError, RecursionError) as error:
        raise InputError(f"{source}: not valid YAML: {error}") from None
    return _plain_copy(document, source)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(text) > LARGEST_FILE:
        raise InputError(f"{path}: over {LARGEST_FILE >> 20} MB, so not a parameter file")
    settings = _parse(text, path)
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected keys such as 'output:' and 'cosmology:'; see `hpclss example demo`")
    return settings


def _is_empty(value: Any) -> bool:
    return isinstance(value, str) and value == _EMPTY


def _override(settings: dict[str, Any], assignment: str) -> None:
    """Apply `a.b.c=VALUE`. A `*` stands for every key at its level, and a number indexes a list."""
    path, _, text = assignment.partition("=")
    path = path.strip()
    if not path or not text.strip():
        raise InputError(f"--set {assignment}: expected a.b.c=VALUE")

    def assign(level: Any, keys: list[str], above: tuple[str, ...]) -> None:
        if isinstance(level, dict):
            dotted = next((n for n in range(len(keys), 1, -1) if ".".join(keys[:n]) in level), 1)  # such as z0.5
            keys = [".".join(keys[:dotted]), *keys[dotted:]]
            chosen: list[Any] = list(level) if keys[0] == "*" else [keys[0]]
        elif isinstance(level, list) and keys[0].isdecimal() and int(keys[0]) < len(level):
            chosen = [int(keys[0])]
        else:
            raise InputError(f"--set {assignment}: {level!r} has no part '{keys[0]}'")
        for key in chosen:
            if len(keys) > 1:
                if isinstance(level, dict) and (level.get(key) is None or _is_empty(level[key])):
                    level[key] = {}
                assign(level[key], keys[1:], (*above, str(key)))
            elif (value := _parse(text, f"--set {assignment}")) is None and _REMOVABLE.fullmatch(".".join(above)):
                check_choice(f"--set {assignment}", key, level)
                del level[key]
            else:
                level[key] = value

    assign(settings, path.split("."), ())


def _keys_without_values(section: Any, path: str = "") -> Iterator[str]:
    """Yield each key that was left empty. A tracer, suite, external data set or varied parameter cannot be null."""
    for name, value in section.items() if isinstance(section, dict) else ():
        key = f"{path}.{name}" if path else name
        if _is_empty(value) or (value is None and _REMOVABLE.fullmatch(path)):
            yield key
        yield from _keys_without_values(value, key)


def _refuse_empty_values(settings: dict[str, Any], source: object) -> None:
    """Refuse a key whose value was forgotten, since its default may be the opposite of what was meant."""
    if _is_empty(settings.get("theory_error")):
        tracers = settings.get("tracers")
        for name, tracer in tracers.items() if isinstance(tracers, dict) else ():
            if isinstance(tracer, dict) and tracer.get("calibration") is not None:
                raise InputError(
                    f"{source}: theory_error is empty, so tracers.{name}.calibration would be ignored. Write "
                    "'theory_error: {}' to calibrate it, or 'theory_error: null' for a sharp cut"
                )
        settings["theory_error"] = None
    for key in _keys_without_values(settings):
        raise InputError(f"{source}: {key} has no value; give it one, or delete the key")


def load_analysis(
    source: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] = (),
    output: str | os.PathLike[str] | None = None,
) -> Analysis:
    """Read and check the settings of an analysis.

    Args:
        source: A parameter file, or a dictionary with its keys, which is left unchanged. A dictionary's paths are
            relative to the working directory, and it may have `array` in place of any `file`.
        overrides: Changes of the form `a.b.c=VALUE`, applied in order.
        output: The folder for results, in place of the source's own. There need be none.

    Raises:
        InputError: Naming the key, and the cause.
    """
    if isinstance(source, Mapping):
        name = "the settings"
        settings = _plain_copy(source, name)
        folder = Path.cwd()
    else:
        name = str(source)
        settings = _read_file(Path(source))
        folder = Path(source).absolute().parent
    for assignment in overrides:
        _override(settings, assignment)
    if output is not None:
        settings["output"] = Path(output)
    _refuse_empty_values(settings, name)
    try:
        return Analysis.model_validate(settings, context={"folder": folder})
    except ValidationError as error:
        raise InputError(f"{name}:\n  {describe_errors(error)}") from None
