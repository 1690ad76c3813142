"""Find files and measurements that are copies of each other."""

import filecmp
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from hpclss.core import Array

_SAMPLE = 4096  # bytes
_ROUNDING = 1e-4  # what single precision, or five digits of text, leave between copies
_FEWEST_ROUNDED = 8  # values; fewer could agree that well by chance, among thousands of mocks


def _middle(path: str, size: int) -> bytes:
    with Path(path).open("rb") as file:
        file.seek(max(0, size - _SAMPLE) // 2)
        return file.read(_SAMPLE)


def originals(paths: Iterable[str]) -> dict[str, str]:
    """Map each path to the first of `paths` that has the same contents. Only suspected copies are read in full."""
    by_size = defaultdict(list)
    for path in dict.fromkeys(paths):
        by_size[Path(path).stat().st_size].append(path)
    first_of = {}
    for size, group in by_size.items():
        seen: dict[int, str] = {}
        for path in group:
            suspect = seen.setdefault(hash(_middle(path, size)), path) if size and len(group) > 1 else path
            same = suspect == path or Path(suspect).samefile(path) or filecmp.cmp(suspect, path, shallow=False)
            first_of[path] = suspect if same else path
    return first_of


def repeated_rows(values: Array, others: Array | None = None) -> tuple[int, int] | None:
    """Return the indices of two rows of `values` that agree to rounding, or of one there and one in `others`.

    Args:
        values, others: A row for each measurement, and the same columns. Columns that are not finite are ignored.
    """
    together = values if others is None else np.concatenate([values, others])
    sizes = np.abs(together).mean(axis=0)
    usable = np.isfinite(sizes) & (sizes > 0)
    if len(together) < 2 or not usable.any():
        return None
    tolerance = _ROUNDING if usable.sum() >= _FEWEST_ROUNDED else _ROUNDING**2
    points = together[:, usable] / sizes[usable]
    tree = KDTree(points[: len(values)])
    if others is None:
        distances, neighbours = tree.query(points, k=2, p=np.inf, distance_upper_bound=tolerance)
        repeated = neighbours[np.isfinite(distances[:, 1])]
        return (int(repeated[0].min()), int(repeated[0].max())) if len(repeated) else None
    distances, neighbours = tree.query(points[len(values) :], p=np.inf, distance_upper_bound=tolerance)
    rows = np.flatnonzero(np.isfinite(distances))
    return (int(neighbours[rows[0]]), int(rows[0])) if rows.size else None
