"""Write docs/parameters.md from the schema: `python tools/dev/write_reference.py`."""

import ast
import json
from inspect import cleandoc, getsource
from itertools import pairwise
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from hpclss.config.analysis import Analysis

PAGE = Path(__file__).parents[2] / "docs" / "parameters.md"
INTRODUCTION = """# The parameter file

This page lists every key, and is generated from the schema by `tools/dev/write_reference.py`. For whole examples, see
[the first guide](guide-boxes.md) and the files in `params/`.

The top level of a file is an [Analysis](#analysis), and each heading below is a kind of section that can stand in it. A
key with an empty default may be left out.

- The file is YAML 1.2, so `010` is ten. A switch takes `true` or `false`, or `yes` or `no`.
- A key that is unknown, repeated or left empty is an error.
- Input paths are relative to the file, and may use `${VARIABLES}`. `output` is relative to the working directory.
- [`--set a.b.c=VALUE`](commands.md#options) changes any setting from the command line.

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


def docstrings_of(section):
    """The text under each field of a section or its bases. Pydantic could keep these, but would slow every start."""
    texts = {}
    for base in reversed(section.__mro__[: section.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(getsource(base)).body
        for field, below in pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                texts[field.target.id] = below.value.value
    return texts


def render():
    lines, sections = [INTRODUCTION], [Analysis]
    for section in sections:  # grows as nested sections are met
        lines += [f"## {section.__name__}\n", f"{cleandoc(section.__doc__)}\n"]
        lines += ["| Key | Default | Meaning |", "|---|---|---|"]
        docstrings = docstrings_of(section)
        for name, field in section.model_fields.items():
            nested = sections_in(field.annotation)
            sections += [each for each in nested if each not in sections]
            links = " and ".join(f"[{each.__name__}](#{each.__name__.lower()})" for each in nested)
            meaning = " ".join(docstrings[name].split()) + (f" See {links}." if links else "")
            lines.append(f"| `{name}` | {default_of(field)} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render())
