"""Read a suite's catalogues, and match each against the suite's settings."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpclss.config.suites import CatalogueFiles, Catalogues, Suite
from hpclss.core import Catalogue
from hpclss.errors import InputError, error_context
from hpclss.formats.catalogues.box import BoxFile, open_box
from hpclss.formats.catalogues.roles import is_one_signed
from hpclss.formats.catalogues.statements import match_box_size, match_point_count, match_redshift, stated_redshift
from hpclss.formats.files import is_gzipped, matching_files, reading
from hpclss.measure.catalogue import axis_index, check_catalogue
from hpclss.measure.filling import check_filling
from hpclss.measure.repeats import check_repeats

_BYTES_EXAMINED = 32 << 20  # before any work; of a larger file, only a sample is read
_COMPRESSED_COST = 8  # a gzipped byte takes as long to read as this many plain ones
_FILES_EXAMINED = 10
_VELOCITY_RANGE = (20.0, 5000.0)  # km/s; the rms of peculiar velocities along one axis is a few hundred


class _WrongSettings(InputError):
    """A file's header contradicts the settings, so the fault is likely to be the whole suite's."""


@dataclass(frozen=True)
class Outline:
    """What planning needs to know of a catalogue: about how many points it has, and any redshift that it states."""

    points: int
    z: float | None


_outlines: dict[object, Outline] = {}  # a run plans its suites several times


def _adds_rsd(layout: CatalogueFiles) -> bool:
    return isinstance(layout, Catalogues) and bool(layout.add_rsd)


def _match_header(file: BoxFile, suite: Suite, layout: CatalogueFiles) -> None:
    """Refuse a file whose header or columns contradict the settings, or leave open which space it is in."""
    assert suite.box_size
    match_box_size(file.stored.header, suite.box_size, file.position_scale)
    if suite.z is not None:
        match_redshift(file.stored.header, suite.z)
    if displaced := file.redshift_space_axes:
        if _adds_rsd(layout) or suite.real_space:
            raise ValueError("its columns' names say that it is in redshift space already, and real space is needed")
        if suite.los not in displaced:
            raise ValueError(f"its columns' names put the line of sight along {displaced[0]}, but 'los' is {suite.los}")
    undecided = isinstance(layout, Catalogues) and layout.add_rsd is None and not suite.real_space
    if undecided and (labels := file.velocity_labels()):
        raise ValueError(
            f"seems to have velocities ({', '.join(labels)}): set 'catalogues.add_rsd' to true to move the points to "
            "redshift space (as EZmock's need), or to false if they are there already (as AbacusHOD's are)"
        )


def _check_points(catalogue: Catalogue, suite: Suite, layout: CatalogueFiles) -> Catalogue:
    """Return the checked points, which may be a fair sample of the file's."""
    assert suite.box_size
    los = axis_index(suite.los)
    catalogue = check_catalogue(catalogue, suite.box_size)
    check_filling(catalogue.positions, suite.box_size, los, displaced=not suite.real_space and not _adds_rsd(layout))
    if catalogue.velocities is not None:
        speeds = catalogue.velocities[:: 1 + len(catalogue.velocities) // 10_000, los]
        rms = np.sqrt(np.mean(np.square(speeds, dtype=float)))
        if not _VELOCITY_RANGE[0] < rms < _VELOCITY_RANGE[1]:
            raise ValueError(
                f"v{suite.los} has an rms of {rms:.3g} km/s, where a few hundred are usual: is it in other units, or "
                "another column?"
            )
        if is_one_signed(speeds):
            raise ValueError(f"every v{suite.los} has the same sign: is it a speed, or another column?")
    return catalogue


def _read_whole(file: BoxFile, path: Path, suite: Suite, layout: CatalogueFiles) -> Catalogue:
    catalogue = file.read(suite.los if _adds_rsd(layout) else None, np.float64 if suite.exact_pairs else np.float32)
    with error_context(str(path)):
        match_point_count(file.stored.header, len(catalogue.positions))
        catalogue = _check_points(catalogue, suite, layout)
        if not layout.allow_repeats:
            check_repeats(catalogue.positions, file.read_other_columns)
    return catalogue


def read_box(suite: Suite, path: Path, layout: CatalogueFiles) -> Catalogue:
    """Return a file's checked points, with their velocities along the line of sight if `layout` adds RSD."""
    with open_box(path, layout) as file:
        _match_header(file, suite, layout)
        return _read_whole(file, path, suite, layout)


def _cost(path: Path) -> int:
    """Return the time that reading a file takes, in plain bytes."""
    with reading(path):
        return path.stat().st_size * (_COMPRESSED_COST if is_gzipped(path) else 1)


def examine(suite: Suite, path: Path, layout: CatalogueFiles) -> Outline:
    """Check a catalogue as `read_box` does if it is small, and otherwise its header and a sample of its points."""
    with reading(path):
        status = path.stat()
    key = (suite.model_dump_json(), layout.model_dump_json(), path, status.st_size, status.st_ctime_ns)
    if key not in _outlines:
        _outlines[key] = _examine(suite, path, layout)
    return _outlines[key]


def _examine(suite: Suite, path: Path, layout: CatalogueFiles) -> Outline:
    with open_box(path, layout) as file:
        try:
            _match_header(file, suite, layout)
        except ValueError as error:
            raise _WrongSettings(f"{path}: {error}") from None
        if _cost(path) <= _BYTES_EXAMINED:
            points = len(_read_whole(file, path, suite, layout).positions)
        else:
            points = file.stored.rows
            sample = file.sample(suite.los if _adds_rsd(layout) else None)
            if file.stored.sample_is_fair:
                with error_context(f"{path} (a sample of its rows)"):
                    _check_points(sample, suite, layout)
        return Outline(points, stated_redshift(file.stored.header))


def outline_files(suite: Suite, paths: list[Path], layout: CatalogueFiles) -> Outline:
    """Examine the first file, or the second if that is bad. A bad file fails in its own task, sparing the rest."""
    for path in paths[:2]:
        try:
            return examine(suite, path, layout)
        except _WrongSettings:
            raise
        except InputError:
            continue
    return examine(suite, paths[0], layout)


def examine_first_files(suite: Suite, numbers: Iterable[int]) -> None:
    """Raise InputError for a fault in the first of the mocks `numbers`, or in as many more as are quickly read."""
    assert suite.catalogues
    for layout in filter(None, (suite.catalogues, suite.catalogues.matter)):
        paths = matching_files(layout.files)
        cost = 0
        for count, number in enumerate(sorted(numbers)[:_FILES_EXAMINED]):
            cost += _cost(paths[number - 1])
            if count and cost > _BYTES_EXAMINED:
                break
            stated = examine(suite, paths[number - 1], layout).z
            if suite.z is None:
                suite = suite.model_copy(update={"z": stated})
