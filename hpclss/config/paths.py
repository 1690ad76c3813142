"""Paths in the parameter file, and the arrays that stand in for them in a dictionary."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Discriminator, Tag, ValidationInfo

from hpclss.formats.arrays import InputArray


def expand_variables(path: Path) -> Path:
    """Replace `${VARIABLES}` and `~`."""
    for name in re.findall(r"\$\{(\w+)\}", str(path)):
        if not os.environ.get(name):
            raise ValueError(f"the environment variable {name} is not set")
    return Path(os.path.expandvars(path)).expanduser()


def _beside_parameter_file(path: Path, info: ValidationInfo) -> Path:
    """Make a path absolute: from the file's folder or, for one from the environment, from the working directory."""
    folder = Path.cwd() if str(path).startswith("$") or not info.context else info.context["folder"]
    return Path(os.path.normpath(folder.resolve() / expand_variables(path)))


def _unwrap(value: Any) -> Any:
    """Accept `{array: A}` for A."""
    return value["array"] if isinstance(value, dict) and list(value) == ["array"] else value


InputPath = Annotated[Path, AfterValidator(_beside_parameter_file)]
PathOrArray = Annotated[
    Annotated[InputPath, Tag("file")] | Annotated[InputArray, Tag("array")],
    Discriminator(lambda value: "file" if isinstance(value, str | Path) else "array"),
    BeforeValidator(_unwrap),
]
