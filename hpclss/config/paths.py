"""Paths in the parameter file."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo


def expand_variables(path: Path) -> Path:
    """Replace `${VARIABLES}` and `~`."""
    for name in re.findall(r"\$\{(\w+)\}", str(path)):
        if not os.environ.get(name):
            raise ValueError(f"the environment variable {name} is not set")
    return Path(os.path.expandvars(path)).expanduser()


def _beside_parameter_file(path: Path, info: ValidationInfo) -> Path:
    """A path from the environment is relative to the working directory, as in a shell; any other, to the file."""
    folder = Path.cwd() if str(path).startswith("$") or not info.context else info.context["folder"]
    return Path(os.path.normpath(folder.resolve() / expand_variables(path)))


InputPath = Annotated[Path, AfterValidator(_beside_parameter_file)]
