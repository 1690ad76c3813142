"""Where a tracer's data, calibration and covariance come from."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from hpclss.config.paths import InputPath, PathOrArray
from hpclss.core import BAO_QUANTITIES, TwoPoint
from hpclss.errors import check_choice
from hpclss.formats.arrays import InputArray, Origin
from hpclss.formats.layout import Layout
from hpclss.schema import Section

MOST_MOCKS = 1_000_000


def mock_numbers(selection: Any) -> list[int]:
    """Return the sorted numbers in a selection such as 3, 1-8 or [1-8, 12]."""
    numbers: list[int] = []
    for item in selection if isinstance(selection, list | tuple) else str(selection).split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", str(item))
        if not match:
            raise ValueError(f"'{item}' is neither a mock's number nor a range such as 1-8")
        first = int(match[1])
        last = int(match[2] or first)
        if not 1 <= first <= last:
            raise ValueError(f"'{item}': mocks count from 1, and a range runs upwards")
        if len(numbers) + last - first >= MOST_MOCKS:
            raise ValueError(f"more than {MOST_MOCKS} mocks are selected")
        numbers += range(first, last + 1)
    if repeated := [number for number, count in Counter(numbers).items() if count > 1]:
        raise ValueError(f"mock {repeated[0]} is selected twice")
    return sorted(numbers)


Selection = Annotated[tuple[int, ...], BeforeValidator(mock_numbers), Field(min_length=1)]
Multipoles = Annotated[tuple[Literal[0, 2, 4], ...], Field(min_length=1)]


def check_one_kind(section: Section, kinds: dict[str, tuple[str, ...]]) -> None:
    """Require exactly one key of `kinds`, and refuse any setting that is listed only under the others."""
    chosen = [kind for kind in kinds if getattr(section, kind) not in (None, False)]
    if len(chosen) != 1:
        raise ValueError(f"give exactly one of {', '.join(kinds)}")
    for key, field in type(section).model_fields.items():
        owners = [kind for kind, keys in kinds.items() if key in keys]
        default = field.get_default(call_default_factory=True)
        if owners and chosen[0] not in owners and getattr(section, key) != default:
            raise ValueError(f"'{key}' goes with '{owners[0]}', not with '{chosen[0]}'")


class Synthetic(Section):
    """The analysis's own model, in bins that cover the tracer's range."""

    observable: Literal[TwoPoint, "bispectrum", "bao"] = "multipoles"
    """P_ℓ(k), ξ_ℓ(s) (`xi`), a real-space spectrum of matter (m) and galaxies (g), B_ℓ, or BAO parameters."""
    bin_width: PositiveFloat | None = None
    """Edges are its multiples from 0. All but `bao` need it."""
    parameters: dict[str, float] = Field(default_factory=dict)
    """The nuisance parameters; those left out are 0. A cross-spectrum has those of its tracers' synthetic data too."""
    quantities: tuple[str, ...] = Field(default=("qpar", "qper"), min_length=1)
    """The parameters of `bao`."""
    cosmology: dict[str, float] = Field(default_factory=dict)
    """Values that differ from `cosmology.fiducial`."""
    seed: int | None = Field(default=None, ge=0)
    """Add noise drawn from the tracer's covariance. Left out: none."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for key in ("bin_width", "parameters"):
            if self.observable != "bao" and key not in self.model_fields_set:
                raise ValueError(f"{key}: this key is required")
        if self.observable != "bao" and self.bin_width is None:
            raise ValueError("bin_width: this key is required")
        for quantity in self.quantities:
            check_choice("quantities", quantity, BAO_QUANTITIES)
        return self


class DataSource(Layout):
    """A measurement: one file, the mean of some mocks of a suite, or the model."""

    file: InputPath | None = None
    """A table, or the output of pypower, pycorr, powspec, nbodykit or lsstypes."""
    array: InputArray | None = None
    """From Python: a table with a row for each bin, in place of a file."""
    mocks: PositiveInt | None = None
    """How many mocks the file is the mean of. Left out: what its header says, or 1."""
    suite: str | None = None
    """The name of a suite, in place of a file."""
    select: Selection | None = None
    """The suite's mocks to average, counted from 1: a number, a range such as 1-8, or a list of them. Left out: all."""
    synthetic: Synthetic | None = None
    """The model itself, in place of a file."""
    box_size: float | None = Field(default=None, gt=0, le=1e6)
    """The side of the periodic cube in which the data's spectrum was measured, Mpc/h, over whose modes the model is
    then averaged. Left out: what the suite or the file says."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        of_array = ("columns", "bin_width", "observable", "poisson", "mocks", "box_size")
        kinds = {
            "file": ("format", *of_array),
            "suite": ("select",),
            "synthetic": ("mocks", "box_size"),
            "array": of_array,
        }
        check_one_kind(self, kinds)
        return self

    @property
    def origin(self) -> Origin | None:
        """The file or the array, if the source is either."""
        return self.file or self.array


class GaussianCovariance(Section):
    """The covariance of a Gaussian field whose spectrum is the data's, plus shot noise."""

    volume: PositiveFloat
    """The volume of the data, (Mpc/h)³."""
    b1: PositiveFloat | None = None
    """The linear bias, which ξ, P_gm and `kaiser` need. Left out: fitted to the data's monopole on large scales, unless
    `kaiser` is set and the model fixes b1, as it does for matter."""
    kaiser: bool = False
    """Take the multipoles from linear theory with `b1`, and not from the data."""


class CovarianceSource(Section):
    """A covariance: a file, the sample covariance of some mocks of a suite, the Gaussian one, or the data's errors."""

    file: InputPath | None = None
    """A square matrix, as text, `.npy` or lsstypes HDF5: every bin of the data's first multipole, then of the next."""
    array: InputArray | None = None
    """From Python: the matrix, in place of a file."""
    block: PositiveInt | None = None
    """The tracer's block of a joint file, counted from 1. Tracers with blocks of one file are fitted with its cross
    blocks."""
    order: Annotated[tuple[str | PositiveInt, ...], Field(min_length=1)] | None = None
    """The observables whose values the file holds, in turn: this tracer's, or other tracers. Each has every multipole
    and bin of its data. A number skips so many rows. With `block`, this is the order within each block."""
    ells: Multipoles | None = None
    """The multipoles that the file holds, where it does not say and they are not those of the data."""
    range: tuple[NonNegativeFloat, PositiveFloat] | None = None
    """The file holds only the data's bins whose centres lie inside, ends included. Left out: those that the file
    names, or every bin."""
    mocks: int | None = Field(None, ge=2)
    """How many mocks the file was estimated from. Left out: what the file says, or else it is taken as exact."""
    suite: str | None = None
    """The name of a suite, in place of a file."""
    suites: dict[str, str] = Field(default_factory=dict)
    """Beside `suite`: for any of the tracer's `observables`, the suite that measures it on the same mocks."""
    select: Selection | None = None
    """The suite's mocks to use, counted from 1: a number, a range such as 1-500, or a list of them. Left out: all."""
    gaussian: GaussianCovariance | None = None
    """The analytic Gaussian covariance, in place of a file."""
    survey: bool = False
    """Take the Gaussian covariance of one survey with the randoms of the data's suite, in place of a file."""
    errors: bool = False
    """Take the data's own columns of errors, such as sigma_P0, as a diagonal covariance, in place of a file."""
    scale: PositiveFloat = 1.0
    """Multiplies the covariance."""
    volume: PositiveFloat | None = None
    """Rescale the covariance from `mock_volume` to this volume, (Mpc/h)³."""
    mock_volume: PositiveFloat | None = None
    """The volume of one mock, which the file times `scale` describes, (Mpc/h)³. Left out: that of a suite's box,
    or what the file says."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        of_file = ("block", "order", "ells", "range", "mocks", "volume", "mock_volume")
        kinds = {
            "file": of_file,
            "suite": ("suites", "select", "volume"),
            "gaussian": ("mock_volume",),
            "survey": (),
            "errors": ("volume", "mock_volume"),
            "array": of_file,
        }
        check_one_kind(self, kinds)
        return self

    @property
    def origin(self) -> Origin | None:
        """The file or the array, if the source is either."""
        return self.file or self.array


class WindowSource(Section):
    """A survey's window: exactly one of `matrix` and `multipoles`."""

    matrix: PathOrArray | None = None
    """A file of lsstypes or pypower, or a table whose rows are the data's, as in a covariance, and whose columns are
    P0, P2, P4 at each of `k`."""
    k: PathOrArray | None = None
    """The file of the theory's wavenumbers. A matrix of lsstypes or pypower brings its own."""
    ells: Multipoles | None = None
    """The multipoles of the matrix's rows, where they are not those of the data."""
    range: tuple[NonNegativeFloat, PositiveFloat] | None = None
    """The matrix has rows only for the data's bins whose centres lie inside. Left out: every bin."""
    multipoles: PathOrArray | None = None
    """A table of separation, W0, W2, W4, …, with W0 near 1 at small separations."""
    r_span: tuple[PositiveFloat, PositiveFloat] | None = None
    """For a table without separations: the first and the last, between which they are log-spaced."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        check_one_kind(self, {"matrix": ("k", "ells", "range"), "multipoles": ("r_span",)})
        return self
