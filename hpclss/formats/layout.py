"""The names of a table's columns, and the settings that say how to read a measurement."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, PositiveFloat

from hpclss.core import BAO_QUANTITIES, Statistic
from hpclss.errors import nearest
from hpclss.schema import Section

SKIP = "_"

HAVE_MULTIPOLES = ("multipoles", "xi", "combination", "bispectrum")  # of the observables; others have one value a bin

# The observable and the multipole of each column of values.
VALUE_COLUMNS: dict[str, tuple[Statistic, int]] = {
    **{f"P{ell}": ("multipoles", ell) for ell in (0, 2, 4)},
    **{f"xi{ell}": ("xi", ell) for ell in (0, 2, 4)},
    "Pmm": ("Pmm", 0),
    "Pgm": ("Pgm", 0),
    "Pgg": ("Pgg", 0),
    **{f"Q{ell}": ("combination", ell) for ell in (0, 2, 4)},
    **{f"B{ell}": ("bispectrum", ell) for ell in (0, 2, 4)},
    **{name: ("bao", index) for index, name in enumerate(BAO_QUANTITIES)},
}
ERROR_COLUMNS = {f"sigma_{name}": name for name in VALUE_COLUMNS}
POWER_BIN_COLUMNS = ("k", "k_min", "k_max", "modes")
CORRELATION_BIN_COLUMNS = ("s", "s_min", "s_max", "pairs")
SIDE_COLUMNS = ("k1", "k2", "k3")
SIDE_EDGE_COLUMNS = tuple(f"{side}_{edge}" for side in SIDE_COLUMNS for edge in ("min", "max"))
TRIANGLE_COLUMNS = (*SIDE_COLUMNS, *SIDE_EDGE_COLUMNS, "triangles")
COLUMNS = (*POWER_BIN_COLUMNS, *CORRELATION_BIN_COLUMNS, *TRIANGLE_COLUMNS, *VALUE_COLUMNS, *ERROR_COLUMNS)


def bin_columns(observable: Statistic) -> tuple[str, str, str, str]:
    """Return the names of a bin's scale, lower edge, upper edge and count."""
    return CORRELATION_BIN_COLUMNS if observable == "xi" else POWER_BIN_COLUMNS


def value_name(observable: Statistic, ell: int) -> str:
    """Return the name of one multipole of an observable, such as P2, xi0, Pmm or qpar."""
    return next((name for name, meaning in VALUE_COLUMNS.items() if meaning == (observable, ell)), observable)


def check_column_names(names: Iterable[str], known: list[str]) -> list[str]:
    """Return the names that are not skipped. Refuse one that is unknown or repeated."""
    named = [name for name in names if name != SKIP]
    for name in named:
        if name not in known:
            raise ValueError(f"unknown column '{name}'; {nearest(name, known)}")
        if named.count(name) > 1:
            raise ValueError(f"the column '{name}' is named twice")
    return named


def describe_one_measurement(names: Any) -> Any:
    """Return `names` unchanged, if they add up to the bins, values and any errors of one observable."""
    named = check_column_names(names, list(COLUMNS))
    observables = {VALUE_COLUMNS[name][0] for name in named if name in VALUE_COLUMNS}
    if len(observables) != 1:
        raise ValueError(f"name the columns of one observable, such as [k, P0, P2], and skip the rest with {SKIP}")
    observable = observables.pop()
    about_bins = {"bispectrum": TRIANGLE_COLUMNS, "bao": ()}.get(observable, bin_columns(observable))
    for name in named:
        if name in ERROR_COLUMNS and ERROR_COLUMNS[name] not in named:
            raise ValueError(f"'{name}' needs the column '{ERROR_COLUMNS[name]}'")
        if name not in (*VALUE_COLUMNS, *ERROR_COLUMNS, *about_bins):
            takes = ", ".join(about_bins) or "no bins"
            raise ValueError(f"'{name}' belongs to another observable; this one takes {takes}")
    scale, lower, upper, _ = bin_columns(observable)
    if observable == "bispectrum":
        counts = [len(set(group) & set(named)) for group in (SIDE_COLUMNS, SIDE_EDGE_COLUMNS)]
        if counts not in ([3, 0], [0, 6], [3, 6]):
            raise ValueError("name the columns k1, k2 and k3, or all six edges k1_min, k1_max and so on, or both")
    elif observable != "bao" and ((lower in named) != (upper in named) or not (scale in named or lower in named)):
        raise ValueError(f"name a column '{scale}', or both '{lower}' and '{upper}', or all three")
    return names


class Layout(Section):
    """How to read a file that holds a measurement."""

    format: str | None = None
    """table, pypower, pycorr, powspec, nbodykit or lsstypes. Left out: recognised from the contents."""
    columns: Annotated[tuple[str, ...], AfterValidator(describe_one_measurement)] | None = None
    """A table's leading columns in order, such as [k, P0, P2], [s, xi0, xi2], [k, Pmm, sigma_Pmm], [k1, k2, k3, B0]
    or [qpar, qper]; _ skips one."""
    bin_width: PositiveFloat | None = None
    """The width of the bins. Finer bins are merged by their mode or pair counts."""
    observable: str | None = None
    """Take the file's monopole as Pmm, Pgm or Pgg; or with bao, take the BAO parameters of an lsstypes file."""
    poisson: bool | None = None
    """Whether a bispectrum still holds its Poisson noise. It must be given, unless the file's header says."""
