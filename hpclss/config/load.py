"""Read a parameter file: checked once, here, so that no later code has to."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from hpclss.config.analysis import Analysis
from hpclss.errors import InputError, check_choice
from hpclss.schema import describe_errors

LARGEST_FILE = 1 << 20  # bytes
_REMOVABLE = ("tracers", "external", "cosmology.vary")
MOST_VALUES = 100_000  # after aliases are expanded


class _Loader(yaml.SafeLoader):
    """Safe YAML that refuses a repeated key, reads keys as text, and reads 1e-3 as a number."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key '{key.value}' is repeated", problem_mark=key.start_mark
                    )
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return node


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)


def _parse(text: str | bytes, source: object) -> Any:
    remaining = MOST_VALUES

    def unshared(value: Any) -> Any:
        """A copy in which aliases are separate, so that overriding one leaves the others alone."""
        nonlocal remaining
        if (remaining := remaining - 1) < 0:
            raise InputError(f"{source}: holds more than {MOST_VALUES} values")
        if isinstance(value, dict):
            return {key: unshared(item) for key, item in value.items()}
        return [unshared(item) for item in value] if isinstance(value, list) else value

    try:
        return unshared(yaml.load(text, _Loader))
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{source}: not valid YAML: {error}") from None


def _override(settings: dict[str, Any], assignment: str) -> None:
    """Apply `a.b.c=VALUE`. A `*` stands for every key at its level, and a number indexes a list."""
    path, equals, text = assignment.partition("=")
    if not equals or not path:
        raise InputError(f"--set {assignment}: expected a.b.c=VALUE")

    def assign(level: Any, keys: list[str]) -> None:
        if isinstance(level, dict):
            dotted = next((n for n in range(len(keys), 1, -1) if ".".join(keys[:n]) in level), 1)  # such as z0.5
            keys = [".".join(keys[:dotted]), *keys[dotted:]]
            chosen: list[Any] = list(level) if keys[0] == "*" else [keys[0]]
        elif isinstance(level, list) and keys[0].isdecimal() and int(keys[0]) < len(level):
            chosen = [int(keys[0])]
        else:
            raise InputError(f"--set {assignment}: {level!r} has no part '{keys[0]}'")
        for key in chosen:
            if len(keys) == 1:
                value = _parse(text, f"--set {assignment}")
                if value is None and path.rpartition(".")[0] in _REMOVABLE:
                    check_choice(f"--set {assignment}", key, level)
                level[key] = value
                continue
            if isinstance(level, dict) and level.get(key) is None:
                level[key] = {}
            assign(level[key], keys[1:])

    assign(settings, path.strip().split("."))


def _drop_removed(settings: dict[str, Any]) -> None:
    """A tracer, an external data set or a varied parameter set to null is left out."""
    for path in _REMOVABLE:
        group: Any = settings
        for key in path.split("."):
            group = group.get(key) if isinstance(group, dict) else None
        for name in [name for name, value in group.items() if value is None] if isinstance(group, dict) else ():
            del group[name]


def load_analysis(path: Path, overrides: Sequence[str] = (), output: Path | None = None) -> Analysis:
    """Read and check `path`, after applying `a.b.c=VALUE` overrides and a different output folder."""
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
    _drop_removed(settings)
    for assignment in overrides:
        _override(settings, assignment)
        _drop_removed(settings)
    if output is not None:
        settings["output"] = output
    try:
        return Analysis.model_validate(settings, context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise InputError(f"{path}:\n  {describe_errors(error)}") from None
