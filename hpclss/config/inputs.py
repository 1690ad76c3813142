"""Where a tracer's data, calibration and covariance come from."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from hpclss.config.paths import InputPath
from hpclss.core import Statistic
from hpclss.errors import nearest
from hpclss.schema import Section

MOST_MOCKS = 1_000_000
SKIP = "_"

# The names of a table's columns: what each measured value is, and what each of the others says about the bin.
VALUE_COLUMNS: dict[str, tuple[Statistic, int]] = {
    **{f"P{ell}": ("multipoles", ell) for ell in (0, 2, 4)},
    **{f"xi{ell}": ("xi", ell) for ell in (0, 2, 4)},
    "Pmm": ("Pmm", 0),
    "Pgm": ("Pgm", 0),
    "Pgg": ("Pgg", 0),
}
POWER_BIN_COLUMNS = ("k", "k_min", "k_max", "modes")
CORRELATION_BIN_COLUMNS = ("s", "s_min", "s_max", "pairs")


def bin_columns(observable: Statistic) -> tuple[str, str, str, str]:
    """The names of a bin's scale, lower edge, upper edge and count."""
    return CORRELATION_BIN_COLUMNS if observable == "xi" else POWER_BIN_COLUMNS


def check_column_names(names: Any, known: list[str]) -> list[str]:
    """The names that are not skipped, each known and given once."""
    named = [name for name in names if name != SKIP]
    for name in named:
        if name not in known:
            raise ValueError(f"unknown column '{name}'; {nearest(name, known)}")
        if named.count(name) > 1:
            raise ValueError(f"the column '{name}' is named twice")
    return named


def describe_one_measurement(names: Any) -> Any:
    """Refuse column names that do not add up to the bins and values of one observable."""
    named = check_column_names(names, [*POWER_BIN_COLUMNS, *CORRELATION_BIN_COLUMNS, *VALUE_COLUMNS])
    observables = {VALUE_COLUMNS[name][0] for name in named if name in VALUE_COLUMNS}
    if len(observables) != 1:
        raise ValueError(f"name the columns of one observable, such as [k, P0, P2], and skip the rest with {SKIP}")
    scale, lower, upper, _ = about_bins = bin_columns(observables.pop())
    if strays := [name for name in named if name not in VALUE_COLUMNS and name not in about_bins]:
        raise ValueError(f"'{strays[0]}' belongs to another observable; this one takes {', '.join(about_bins)}")
    if (lower in named) != (upper in named) or not (scale in named or lower in named):
        raise ValueError(f"name a column '{scale}', or both '{lower}' and '{upper}', or all three")
    return names


def mock_numbers(given: Any) -> list[int]:
    numbers: list[int] = []
    for item in given if isinstance(given, list | tuple) else str(given).split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", str(item))
        if not match:
            raise ValueError(f"'{item}' is neither a mock's number nor a range such as 1-8")
        first, last = int(match[1]), int(match[2] or match[1])
        if not 1 <= first <= last:
            raise ValueError(f"'{item}': mocks count from 1, and a range runs upwards")
        if len(numbers) + last - first >= MOST_MOCKS:
            raise ValueError(f"more than {MOST_MOCKS} mocks are selected")
        numbers += range(first, last + 1)
    if repeated := [number for number, count in Counter(numbers).items() if count > 1]:
        raise ValueError(f"mock {repeated[0]} is selected twice")
    return sorted(numbers)


Selection = Annotated[tuple[int, ...], BeforeValidator(mock_numbers), Field(min_length=1)]
Columns = Annotated[tuple[str, ...], AfterValidator(describe_one_measurement)]
Multipoles = Annotated[tuple[Literal[0, 2, 4], ...], Field(min_length=1)]


def check_one_kind(section: Section, kinds: dict[str, tuple[str, ...]]) -> None:
    """Exactly one key of `kinds` is given, and no setting that is listed only under the others."""
    given = [kind for kind in kinds if getattr(section, kind) is not None]
    if len(given) != 1:
        raise ValueError(f"give exactly one of {', '.join(kinds)}")
    for key, field in type(section).model_fields.items():
        owners = [kind for kind, keys in kinds.items() if key in keys]
        if owners and given[0] not in owners and getattr(section, key) != field.default:
            raise ValueError(f"'{key}' goes with '{owners[0]}', not with '{given[0]}'")


class Layout(Section):
    """How to read a file that holds a measurement."""

    format: str | None = None
    """table, pypower, pycorr, powspec, nbodykit or lsstypes. Left out: recognised from the contents."""
    columns: Columns | None = None
    """A table's columns in order, such as [k, P0, P2], [s, xi0, xi2] or [k, Pmm]; _ skips one."""
    bin_width: PositiveFloat | None = None
    """Edges are its multiples from 0, unless the file gives them. Finer bins are merged by their mode counts."""
    observable: Literal["Pmm", "Pgm", "Pgg"] | None = None
    """Take the file's monopole as this real-space spectrum."""


class Synthetic(Section):
    """The analysis's own model, in bins that cover the tracer's range."""

    observable: Statistic = "multipoles"
    """P_ℓ(k), ξ_ℓ(s) (`xi`), or a real-space spectrum of matter (m) and galaxies (g)."""
    bin_width: PositiveFloat
    """Edges are its multiples from 0."""
    parameters: dict[str, float]
    """The nuisance parameters; those left out are 0."""
    cosmology: dict[str, float] = Field(default_factory=dict)
    """Values that differ from `cosmology.fiducial`."""
    seed: int | None = Field(default=None, ge=0)
    """Add noise drawn from the tracer's covariance. Left out: none."""


class DataSource(Layout):
    """A measurement: one file, the mean of some mocks of a suite, or the model."""

    file: InputPath | None = None
    """A table, or the output of pypower, pycorr, powspec, nbodykit or lsstypes."""
    mocks: PositiveInt | None = None
    """How many mocks the file is the mean of. Left out: 1."""
    suite: str | None = None
    """The name of a suite, in place of a file."""
    select: Selection | None = None
    """The suite's mocks to average, counted from 1: a number, a range such as 1-8, or a list of them. Left out: all."""
    synthetic: Synthetic | None = None
    """The model itself, in place of a file."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        check_one_kind(self, {"file": (*Layout.model_fields, "mocks"), "suite": ("select",), "synthetic": ("mocks",)})
        return self


class GaussianCovariance(Section):
    """The covariance of a Gaussian field whose spectrum is the data's, plus shot noise."""

    volume: PositiveFloat
    """The volume of the data, (Mpc/h)³."""
    b1: PositiveFloat | None = None
    """The linear bias, which ξ and P_gm need. Left out: fitted to the data's monopole on large scales."""
    kaiser: bool = False
    """Take the multipoles from linear theory with `b1` (or 1), not from the data, as the TE paper's eq. 3.4 does."""


class CovarianceSource(Section):
    """A covariance: a file, the sample covariance of some mocks of a suite, or the Gaussian one."""

    file: InputPath | None = None
    """A square matrix, as text, `.npy` or lsstypes HDF5: every bin of the data's first multipole, then of the next."""
    block: PositiveInt | None = None
    """Which tracer's block of a joint file to take, counted from 1."""
    ells: Multipoles | None = None
    """The multipoles that the file holds, where they are not those of the data."""
    range: tuple[NonNegativeFloat, PositiveFloat] | None = None
    """The file holds only the data's bins whose centres lie inside, ends included. Left out: every bin."""
    mocks: int | None = Field(None, ge=2)
    """How many mocks the file was estimated from. Left out: the matrix is taken as exact."""
    suite: str | None = None
    """The name of a suite, in place of a file."""
    select: Selection | None = None
    """The suite's mocks to use, counted from 1: a number, a range such as 1-500, or a list of them. Left out: all."""
    gaussian: GaussianCovariance | None = None
    """The analytic Gaussian covariance, in place of a file."""
    scale: PositiveFloat = 1.0
    """Multiplies the covariance."""
    volume: PositiveFloat | None = None
    """Rescale the covariance from `mock_volume` to this volume, (Mpc/h)³."""
    mock_volume: PositiveFloat | None = None
    """The volume of one mock, which the file times `scale` describes, (Mpc/h)³. A suite's is that of its box."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        of_file = ("block", "ells", "range", "mocks", "volume", "mock_volume")
        check_one_kind(self, {"file": of_file, "suite": ("select", "volume"), "gaussian": ("mock_volume",)})
        if self.file and self.volume and not self.mock_volume:
            raise ValueError("to rescale a file to 'volume', give the 'mock_volume' that it describes")
        return self


class WindowSource(Section):
    """A survey's window: exactly one of `matrix` and `multipoles`."""

    matrix: InputPath | None = None
    """Text, `.npy` or lsstypes HDF5. Rows are the data's, as in a covariance; columns are P0, P2, P4 at each of `k`."""
    k: InputPath | None = None
    """The file of the theory's wavenumbers. An lsstypes matrix brings its own."""
    ells: Multipoles | None = None
    """The multipoles of the matrix's rows, where they are not those of the data."""
    range: tuple[NonNegativeFloat, PositiveFloat] | None = None
    """The matrix has rows only for the data's bins whose centres lie inside. Left out: every bin."""
    multipoles: InputPath | None = None
    """A table of separation, W0, W2, W4, …, with W0 near 1 at small separations."""
    r_span: tuple[PositiveFloat, PositiveFloat] | None = None
    """For a table without separations: the first and the last, between which they are log-spaced."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        check_one_kind(self, {"matrix": ("k", "ells", "range"), "multipoles": ("r_span",)})
        return self
