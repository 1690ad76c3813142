"""Write docs/parameters.md from the schema: `python tools/dev/write_reference.py`."""

import json
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from hpclss.config.analysis import Analysis

PAGE = Path(__file__).parents[2] / "docs" / "parameters.md"
INTRODUCTION = """# The parameter file

Generated from the schema by `tools/dev/write_reference.py`.

The file is YAML 1.2, so `010` is ten; a switch takes `true` or `false`, and `yes` or `no` too. A key that is unknown,
repeated or left empty is an error. Input paths are relative to the file and may use `${VARIABLES}`; `output` is
relative to the working directory.

`--set a.b.c=VALUE` changes any setting: `*` stands for every key at its level, a number indexes a list
(`tracers.*.range.1=0.2`), and `null` removes a tracer, an external data set or a varied parameter.

## Cosmologies

Wherever a cosmology is given, [alternative parameters](fitting.md#cosmological-parameters) can replace CLASS's own.
"""


def sections_in(annotation):
    """The schema's classes that a field's type mentions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [section for argument in get_args(annotation) for section in sections_in(argument)]


def default_of(field):
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if isinstance(default, BaseModel) or default in (None, {}, ()):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def render():
    lines, sections = [INTRODUCTION], [Analysis]
    for section in sections:  # grows as nested sections are met
        lines += [f"## {section.__name__}\n\n{section.__doc__}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        for name, field in section.model_fields.items():
            nested = sections_in(field.annotation)
            sections += [each for each in nested if each not in sections]
            links = "".join(f" See [{each.__name__}](#{each.__name__.lower()})." for each in nested)
            lines.append(f"| `{name}` | {default_of(field)} | {' '.join(field.description.split())}{links} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render())
