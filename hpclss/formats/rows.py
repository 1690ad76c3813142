"""What the rows of a covariance or a window stand for, and which of them a measurement needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpclss.core import BAO_QUANTITIES, Array, Measurement, Statistic
from hpclss.formats.binning import rows_of
from hpclss.formats.layout import value_name


@dataclass(frozen=True, eq=False)
class Rows:
    """A run of consecutive rows, or columns, of a matrix: usually one multipole of one spectrum.

    Attributes:
        size: How many rows there are.
        observable: What they measure, or None if a file gives them only a label, as for BAO parameters.
        ell: The multipole.
        bins: Their edges in k or s, shape (size, 2), where known.
        scale: Their k or s, shape (size,), where known.
        block: Which spectrum of a joint file they belong to, counted from 1.
        label: What the file calls them.
    """

    size: int
    observable: Statistic | None
    ell: int = 0
    bins: Array | None = None
    scale: Array | None = None
    block: int = 1
    label: str = ""

    @property
    def centres(self) -> Array:
        """The middle of each bin, or its k or s where the edges are unknown."""
        centres = self.scale if self.bins is None else self.bins.mean(axis=1)
        assert centres is not None
        return centres

    @property
    def quantity(self) -> str | None:
        """The BAO parameter that the label names, if it names one."""
        name = self.label.rpartition("/")[2]
        return name if name in BAO_QUANTITIES and self.size == 1 else None


def total_size(axis: Sequence[Rows]) -> int:
    """Return the number of rows along an axis."""
    return sum(rows.size for rows in axis)


def with_indices(axis: Sequence[Rows]) -> list[tuple[Rows, Array]]:
    """Pair each run of rows with its indices in the matrix."""
    ends = np.cumsum([rows.size for rows in axis])
    return [(rows, np.arange(end - rows.size, end)) for rows, end in zip(axis, ends, strict=True)]


def _match_bins(rows: Rows, bins: Array) -> Array:
    """Return the index among `rows` of each of `bins`: by its edges, or else as the only row that lies inside it."""
    if rows.bins is not None:
        return rows_of(rows.bins, bins)
    inside = (rows.centres >= bins[:, :1]) & (rows.centres < bins[:, 1:])
    if (unmatched := inside.sum(axis=1) != 1).any():
        raise ValueError("has no single row from {:.4g} to {:.4g}".format(*bins[unmatched.argmax()]))
    return inside.argmax(axis=1)


def _locate_quantities(axis: Sequence[Rows], data: Measurement, block: int) -> Array:
    """Return the index of each BAO parameter of `data`. Labelled ones belong to the block of the spectrum above."""
    indices_of = {}
    current = 1
    for rows, indices in with_indices(axis):
        current = rows.block if rows.observable else current
        name = value_name("bao", rows.ell) if rows.observable == "bao" else rows.quantity
        if name and current == block:
            indices_of[name] = indices
    names = [value_name("bao", index) for index in data.ells]
    if missing := [name for name in names if name not in indices_of]:
        raise ValueError(f"has no row for {missing[0]}" + (f", only for {', '.join(indices_of)}" if indices_of else ""))
    return np.array([indices_of[name] for name in names])


def locate(axis: Sequence[Rows], data: Measurement, block: int = 1, needed: Array | None = None) -> Array:
    """Return the index along `axis` of each value of `data`, shape (multipoles, bins).

    The monopole of a power spectrum serves a real-space spectrum too, as it does in a file of data. Values that are not
    `needed`, a mask of the same shape, need not be there, and get the index 0.
    """
    if data.observable == "bao":
        return _locate_quantities(axis, data, block)
    runs = [(rows, indices) for rows, indices in with_indices(axis) if rows.observable and rows.block == block]
    suitable = ("multipoles", data.observable) if data.observable in ("Pmm", "Pgm", "Pgg") else (data.observable,)
    located = np.zeros(data.poles.shape, int)
    needed = np.ones(located.shape, bool) if needed is None else needed
    for ell, slots, wanted in zip(data.ells, located, needed, strict=True):
        name = value_name(data.observable, ell)
        matching = [(rows, indices) for rows, indices in runs if rows.observable in suitable and rows.ell == ell]
        if not matching:
            held = ", ".join(value_name(rows.observable, rows.ell) for rows, _ in runs if rows.observable)
            raise ValueError(f"has no multipole {ell} of the data ({name}), only {held}")
        rows, indices = matching[0]
        try:
            slots[wanted] = indices[_match_bins(rows, data.bins[wanted])]
        except ValueError as error:
            raise ValueError(f"its {name} {error}") from None
    return located
