"""The base of every group of values that users write and that is checked when it is made."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from hpclss.errors import nearest


def describe_errors(error: ValidationError) -> str:
    """A line for each problem, with its key."""
    lines = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"] if part not in ("prior", "scaled prior", "value"))
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            cause = "this key is required"
        elif problem["type"] != "value_error":
            cause += f", not {problem['input']!r:.60}"
        lines.append(f"{key}: {cause}" if key else cause)
    return "\n  ".join(lines)


class Section(BaseModel):
    """A frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key, value in given.items() if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'; {nearest(key, list(cls.model_fields))}")
            if isinstance(value, bool) and "bool" not in str(cls.model_fields[key].annotation):
                raise ValueError(f"{key} cannot be yes or no")
        return given
