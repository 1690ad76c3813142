"""A survey's galaxies and randoms, from files of RA, Dec and z."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from hpclss.config.suites import Suite
from hpclss.config.surveys import SkyFiles, SurveyCatalogues
from hpclss.consistency.repeats import originals
from hpclss.core import Array
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import error_context, nearest
from hpclss.formats.catalogues import open_catalogue
from hpclss.formats.catalogues.columns import StoredColumns
from hpclss.formats.expressions import evaluate, names_in
from hpclss.formats.files import matching_files
from hpclss.measure.repeats import check_repeats
from hpclss.pipeline.file_tasks import file_status
from hpclss.pipeline.suites.surveys.base import Mock, Outline, distances_of
from hpclss.runner.keys import key_of
from hpclss.survey.points import Points, PointSource
from hpclss.survey.sky import SkyCatalogue, check_degrees, to_points
from hpclss.survey.window import Constraint

_FKP = "WEIGHT_FKP"
_DENSITIES = ("NX", "NZ", "NBAR")
_BOSS_WEIGHT = "WEIGHT_SYSTOT * (WEIGHT_CP + WEIGHT_NOZ - 1)"
_ROWS_EXAMINED = 300_000  # the most galaxies that are read whole before any work
_BYTES_A_ROW = 200  # as read, as cut, and as positions


@dataclass(frozen=True)
class _Columns:
    """What is read of one file.

    Attributes:
        indices: Those of the columns, by the names that the settings and `weight` use.
        weight: An expression, which includes the column of FKP weights if that is used.
        nbar: The column from which FKP weights are made, if they are.
    """

    indices: dict[str, int]
    weight: str
    nbar: str | None

    @property
    def reads_fkp(self) -> bool:
        return _FKP in map(str.upper, names_in(self.weight))


def _default_weight(names: Sequence[str], are_randoms: bool) -> str:
    weights = [name for name in map(str.upper, names) if name != _FKP and (name == "W" or "WEIGHT" in name)]
    if "WEIGHT" in weights:
        return "WEIGHT"
    if set(names_in(_BOSS_WEIGHT)) <= set(weights) and not are_randoms:  # eBOSS's randoms have them, and BOSS's do not
        return _BOSS_WEIGHT
    if weights:
        raise ValueError(
            f"has the columns {', '.join(weights)}, which are not laid out as DESI's or BOSS's are. Give the galaxies "
            "and the randoms each a 'weight', such as WEIGHT_SYSTOT * WEIGHT_CP * WEIGHT_NOZ for eBOSS, or 1"
        )
    return "1"


def _choose_columns(file: StoredColumns, layout: SkyFiles, fkp_power: float | None, are_randoms: bool) -> _Columns:
    names = list(layout.columns or file.names)
    if len(names) > len(file.columns):
        raise ValueError(f"has {len(file.columns)} columns, and 'columns' names {len(names)}")
    if not any(names):
        raise ValueError("its columns have no names; give them as 'columns', such as [RA, DEC, Z, WEIGHT]")
    upper = [name.upper() for name in names]
    weight = layout.weight or _default_weight(names, are_randoms)
    names_fkp = _FKP in map(str.upper, names_in(weight))
    if names_fkp and fkp_power:
        raise ValueError(f"'weight' holds {_FKP}, so with 'fkp_power' there would be two FKP weights")
    if fkp_power is None and _FKP in upper and not names_fkp:
        weight = f"({weight}) * {_FKP}"
    nbar = None
    if fkp_power and not (nbar := layout.nbar or next((name for name in _DENSITIES if name in upper), None)):
        raise ValueError(f"'fkp_power' needs the density, and there is no column {', '.join(_DENSITIES)}; give 'nbar'")
    indices = {}
    for name in filter(None, (layout.ra, layout.dec, layout.z, nbar, *names_in(weight))):
        if name.upper() not in upper:
            raise ValueError(f"has no column '{name}'; {nearest(name, names)}")
        indices[name] = names.index(name) if name in names else upper.index(name.upper())
    return _Columns(indices, weight, nbar)


@dataclass(frozen=True, eq=False)
class FileSurvey:
    """A `Survey` in files. A mock's files are those of each cap in turn: its galaxies, then any randoms of its own."""

    key: str
    settings: SurveyCatalogues
    cosmology: CosmologyParameters
    random_files: tuple[tuple[Path, ...], ...]
    constraint: Constraint

    @property
    def caps(self) -> list[str]:
        return list(self.settings.caps)

    @property
    def theta_cut(self) -> float | None:
        return self.settings.theta_cut

    def randoms(self, cap: int) -> PointSource:
        return partial(self._stream, self.random_files[cap], cap)

    def catalogues(self, mock: Mock, cap: int) -> tuple[Points, PointSource | None]:
        counts = [1 + len(paths) if self.settings.own_randoms else 1 for paths in self.random_files]
        path, *own = mock.files[sum(counts[:cap]) : sum(counts[: cap + 1])]
        galaxies = self._read(path, cap, are_randoms=False)
        return galaxies, partial(self._stream, own, cap) if own and mock.number > 1 else None

    def examine(self, path: Path, cap: int, are_randoms: bool) -> tuple[_Columns, Points, int]:
        """Check a file's header and a sample of its rows, and return its columns, that sample and its length."""
        layout = self._layout(cap, are_randoms)
        with open_catalogue(path, layout.format, layout.dataset) as file:
            columns = _choose_columns(file, layout, self.settings.fkp_power, are_randoms)
            table = file.sample(list(columns.indices.values()))
        with error_context(f"{path} (a sample of its rows)"):
            sample = self._to_points(table, columns, layout, file.sample_is_fair)
        if not are_randoms and file.rows <= _ROWS_EXAMINED:
            self._read(path, cap, are_randoms)
        return columns, sample, file.rows

    def _layout(self, cap: int, are_randoms: bool) -> SkyFiles:
        settings = self.settings.caps[self.caps[cap]]
        return settings.randoms if are_randoms else settings.galaxies

    def _stream(self, paths: Sequence[Path], cap: int) -> Iterator[Points]:
        for path in paths:
            yield self._read(path, cap, are_randoms=True)

    def _read(self, path: Path, cap: int, are_randoms: bool) -> Points:
        layout = self._layout(cap, are_randoms)
        with open_catalogue(path, layout.format, layout.dataset) as file:
            columns = _choose_columns(file, layout, self.settings.fkp_power, are_randoms)
            table = file.read(list(columns.indices.values()), np.float64)
        with error_context(str(path)):
            points = self._to_points(table, columns, layout, spans_catalogue=True)
            if not len(points):
                raise ValueError(f"none of its {len(table)} redshifts is in z_range, {list(self.settings.z_range)}")
            if not layout.allow_repeats:
                check_repeats(points.positions, lambda: (None, False))
        return points

    def _to_points(self, table: Array, columns: _Columns, layout: SkyFiles, spans_catalogue: bool) -> Points:
        values = dict(zip(columns.indices, table.T, strict=True))
        ra, dec, z = values[layout.ra], values[layout.dec], values[layout.z]
        if spans_catalogue:
            check_degrees(ra, dec)
        weights = np.broadcast_to(evaluate(columns.weight, values), z.shape)
        catalogue = SkyCatalogue(ra, dec, z, weights, values[columns.nbar] if columns.nbar else None)
        fkp_power = self.settings.fkp_power or None
        return to_points(catalogue, distances_of(self.cosmology), self.settings.z_range, fkp_power)


def files_of(layout: SkyFiles) -> list[Path]:
    """Return the files that a catalogue's patterns match, in order."""
    return [path for pattern in layout.files for path in matching_files(pattern)]


def share_tables(first: Sequence[SkyFiles], second: Sequence[SkyFiles]) -> bool:
    """Say whether two sets of catalogues read any of the same tables."""
    one, other = (
        {(path.resolve(), layout.dataset) for layout in layouts for path in files_of(layout)}
        for layouts in (first, second)
    )
    return bool(one & other)


def _check_named_once(layouts: Sequence[SkyFiles], files: Sequence[Sequence[Path]]) -> None:
    """Refuse a table that is twice among the `files` of the `layouts`. One file may hold several tables."""
    seen = set()
    for layout, paths in zip(layouts, files, strict=True):
        for path in paths:
            if (path.resolve(), layout.dataset) in seen:
                raise ValueError(f"{path} is named twice; do two patterns overlap, or match both galaxies and randoms?")
            seen.add((path.resolve(), layout.dataset))


def _check_no_copies(paths: Sequence[Path]) -> None:
    for path, original in originals(map(str, paths)).items():
        if path != original:
            raise ValueError(f"{path} is a duplicate of {original}. Does a pattern match backup copies?")


def _deal(paths: Sequence[Path], mocks: int) -> list[tuple[Path, ...]]:
    each, left = divmod(len(paths), mocks)
    if left:
        raise ValueError(f"own_randoms: {len(paths)} files of randoms cannot be dealt equally to {mocks} mocks")
    return [tuple(paths[start : start + each]) for start in range(0, len(paths), each)]


def outline_files(suite: Suite) -> Outline:
    """Find a suite's files, and examine the first of each cap's galaxies and randoms."""
    settings = suite.survey
    assert settings and suite.cosmology
    galaxies = [files_of(cap.galaxies) for cap in settings.caps.values()]
    randoms = [files_of(cap.randoms) for cap in settings.caps.values()]
    layouts = [cap.galaxies for cap in settings.caps.values()] + [cap.randoms for cap in settings.caps.values()]
    _check_named_once(layouts, galaxies + randoms)
    count = len(galaxies[0])
    if any(len(paths) != count for paths in galaxies):
        counts = ", ".join(f"{name} has {len(paths)}" for name, paths in zip(settings.caps, galaxies, strict=True))
        raise ValueError(f"every cap needs one file of galaxies for each mock, but {counts}")
    dealt = [_deal(paths, count if settings.own_randoms else 1) for paths in randoms]
    random_files = tuple(of_cap[0] for of_cap in dealt)
    shared_files = tuple(path for paths in random_files for path in paths)

    patterns = {"galaxies": {"files"}, "randoms": {"files"}}
    described = suite.model_dump(mode="json", exclude={"survey": {"caps": {"__all__": patterns}, "constraint": True}})
    key = key_of(described, [[file_status(path) for path in paths] for paths in random_files])
    constraint = settings.constraint or ("radial" if count == 1 or settings.own_randoms else "global")
    survey = FileSurvey(key, settings, suite.cosmology, random_files, constraint)

    mocks = []
    for index in range(count):
        files: list[Path] = []
        for of_galaxies, of_randoms in zip(galaxies, dealt, strict=True):
            files += [of_galaxies[index], *(of_randoms[index] if settings.own_randoms else ())]
        mocks.append(Mock(index + 1, " + ".join(str(paths[index]) for paths in galaxies), tuple(files)))

    samples = []
    rows = 0
    for cap, name in enumerate(settings.caps):
        galaxy_columns, _, galaxy_rows = survey.examine(galaxies[cap][0], cap, are_randoms=False)
        random_columns, sample, random_rows = survey.examine(randoms[cap][0], cap, are_randoms=True)
        if galaxy_columns.reads_fkp != random_columns.reads_fkp:
            raise ValueError(
                f"caps.{name}: only the {'galaxies' if galaxy_columns.reads_fkp else 'randoms'} have the column "
                f"{_FKP}. Give 'fkp_power' to make FKP weights for both, or 0 for none"
            )
        samples.append(sample)
        rows = max(rows, galaxy_rows + random_rows)
    _check_no_copies([*(path for paths in galaxies for path in paths), *shared_files])
    return Outline(survey, mocks, shared_files, samples, _BYTES_A_ROW * rows)
