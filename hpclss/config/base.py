"""What every section of the parameter file shares."""

import difflib
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from hpclss.errors import InputError


def nearest(word: object, choices: list[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(word).lower(), by_lower, n=1)
    return f"did you mean '{by_lower[close[0]]}'?" if close else f"choose from {', '.join(choices)}"


def check_choice(key: str, value: object, choices: Collection[Any]) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in choices:
        raise InputError(f"{key}: unknown value {value!r}; {nearest(value, [str(choice) for choice in choices])}")


def describe_errors(error: ValidationError) -> str:
    """A line for each problem, with its key."""
    lines = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"] if part not in ("prior", "value"))
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            cause = "this key is required"
        elif problem["type"] != "value_error":
            cause += f", not {problem['input']!r:.60}"
        lines.append(f"{key}: {cause}" if key else cause)
    return "\n  ".join(lines)


class Section(BaseModel):
    """A frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key, value in given.items() if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'; {nearest(key, list(cls.model_fields))}")
            if isinstance(value, bool) and "bool" not in str(cls.model_fields[key].annotation):
                raise ValueError(f"{key} cannot be yes or no")
        return given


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
