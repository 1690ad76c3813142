"""From the suites of a parameter file to tasks, and from finished tasks to each suite's measurements."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.inputs import CovarianceSource, DataSource
from hpclss.config.suites import Suite, mock_family
from hpclss.consistency.repeats import repeated_rows
from hpclss.core import Measurement, Record
from hpclss.errors import InputError, error_context, nearest
from hpclss.formats.arrays import Origin
from hpclss.formats.binning import same_bins
from hpclss.formats.files import first_readable, matching_files
from hpclss.formats.layout import Layout
from hpclss.formats.spectra import read_measurement, read_mock_array, read_mock_columns
from hpclss.pipeline.file_tasks import ALSO, FileTask
from hpclss.pipeline.outputs import input_hash
from hpclss.pipeline.suites.on_demand import LazyMapping
from hpclss.runner.keys import key_of
from hpclss.runner.memory import MemoryLimit, require_memory
from hpclss.runner.tasks import Task

if TYPE_CHECKING:
    from hpclss.pipeline.suites.surveys.geometry import Geometry

_FEWEST_POINTS = 0.8  # of the suite's median, below which a catalogue is taken to be incomplete
_QUICK_FILES = 200  # of spectra, which `check` reads in a fraction of a second
_QUICK_BYTES = 5e6

Mocks = dict[int, Measurement]  # by number, from 1


@dataclass(frozen=True, eq=False)
class MockSet:
    """A suite, planned but not measured.

    Attributes:
        example: A measurement with the suite's observable, multipoles and bins, and arbitrary values.
        volume: Of one mock, (Mpc/h)³, where known.
        origins: Where each mock comes from, by number.
        tasks: The task of each, unless they are tabulated.
        memory: Bytes that one task needs.
        tabulated: The measurements, where planning has read them from tables that hold them all.
        used: Whether a tracer uses it.
        part: The entry of a task's result that is this suite's, if the task is another suite's too.
        geometry_task: For a suite on the sky, the task of its window and its covariance's kernels.
        geometry: That task's result, once it is measured.
    """

    example: Measurement
    volume: float | None
    origins: Mapping[int, str]
    tasks: Mapping[int, Task]
    memory: int = 0
    tabulated: Mocks = field(default_factory=dict)
    used: bool = False
    part: str | None = None
    geometry_task: Task | None = None
    geometry: "Geometry | None" = None

    def numbers(self, source: DataSource | CovarianceSource) -> tuple[int, ...]:
        """Return the numbers of the mocks that `source` selects."""
        return source.select or tuple(self.origins)


def _uses(analysis: Analysis) -> Iterator[tuple[str, str, DataSource | CovarianceSource]]:
    """Yield the tracer, key and section of each mention of a suite."""
    for observable in analysis.observables.values():
        for key in ("data", "covariance", "calibration"):
            if (source := getattr(observable, key)) and source.suite is not None:
                path = observable.covariance_key if key == "covariance" else f"{observable.key}.{key}"
                yield observable.tracer, path, source


def _followers(name: str, analysis: Analysis) -> list[str]:
    """Return the suites that are measured in the same pass as the suite `name`."""
    return [other for other, suite in analysis.suites.items() if suite.of == name]


def _filled_in(name: str, analysis: Analysis) -> Suite:
    """Return the suite with the z, nbar and cosmology that its mocks depend on, and no others."""
    suite = analysis.suites[name]
    if suite.of:
        parent = _filled_in(suite.parents[0], analysis)
        return suite.model_copy(update={key: getattr(parent, key) for key in ("z", "nbar", "cosmology")})
    needed = ("z", "nbar") if suite.generate else ("z",) if suite.catalogues and suite.catalogues.add_rsd else ()
    if suite.cut_sky:
        needed = ("z",)  # n(z) sets the density
    kept = ("z",) if suite.catalogues else needed  # a catalogue's header may state its redshift
    together = [name, *_followers(name, analysis)]
    users = {tracer: analysis.tracers[tracer] for tracer, _, source in _uses(analysis) if source.suite in together}
    cosmology = suite.cosmology or analysis.cosmology.fiducial
    filled: dict[str, Any] = {"cosmology": cosmology if needed or suite.survey else None}
    for key in ("z", "nbar"):
        values = {user: value for user, tracer in users.items() if (value := getattr(tracer, key)) is not None}
        own = getattr(suite, key)
        if own is None and len(set(values.values())) > 1:
            listed = ", ".join(f"{user} has {value:g}" for user, value in values.items())
            raise ValueError(f"the tracers that use it disagree on {key}: {listed}")
        filled[key] = (next(iter(values.values()), None) if own is None else own) if key in kept else None
        if key in needed and filled[key] is None:
            raise ValueError(f"needs '{key}', here or in a tracer that uses it")
    return suite.model_copy(update=filled)


def require_mock_memory(memory: int, ranks: Sequence[Sequence[MemoryLimit]] = (), mocks: int = 1) -> None:
    """Refuse so many `mocks` of `memory` bytes each, unless they fit within the `ranks`' limits, or this process's."""
    remedy = "lower k_max or the mesh, or run fewer ranks on a node"
    require_memory(memory, "a mock with its mesh", remedy, ranks, mocks)


def _read_spectrum(path: Path, layout: Layout) -> Record:
    """Read one measurement made elsewhere."""
    return asdict(read_measurement(path, layout))


def _as_measurement(record: Record) -> Measurement:
    """Return a task's result as a measurement."""
    values = {each.name: record[each.name] for each in fields(Measurement)}
    return replace(Measurement(**values), ells=tuple(record["ells"]))


@lru_cache(maxsize=16)
def _read_tables(paths: tuple[tuple[str, Origin], ...], layout: Layout, _hashes: object) -> Mocks:
    """Read a suite's tables once, though a run plans its suites several times."""
    return dict(enumerate(read_mock_columns(dict(paths), layout), 1))


def _task_of(tasks: Sequence[Task], number: int) -> Task:
    return tasks[number - 1]


def _name_of(tasks: Sequence[Task], number: int) -> str:
    return tasks[number - 1].name


def _plan(name: str, analysis: Analysis, threads: int) -> MockSet:
    suite = _filled_in(name, analysis)
    volume = suite.box_size**3 if suite.box_size and not suite.on_sky else None
    memory = 0
    geometry_task = None
    if (spectra := suite.spectra) and spectra.tables:
        layout = Layout(bin_width=spectra.bin_width, observable=spectra.observable, poisson=spectra.poisson)
        hashes = tuple(input_hash(table) for table in spectra.tables.values() if isinstance(table, Path))
        mocks = _read_tables(tuple(spectra.tables.items()), layout, hashes)
        return MockSet(mocks[1], volume, {number: f"column {number}" for number in mocks}, {}, tabulated=mocks)
    if spectra and spectra.array:
        mocks = dict(enumerate(read_mock_array(spectra.array, spectra), 1))
        return MockSet(mocks[1], volume, {number: f"mock {number}" for number in mocks}, {}, tabulated=mocks)
    if spectra and spectra.files:
        paths, settings = matching_files(spectra.files), key_of(spectra.model_dump(exclude={"files"}))
        tasks: Sequence[Task] = [
            FileTask(settings, str(path), partial(_read_spectrum, path, spectra), (path,)) for path in paths
        ]
        example = first_readable(paths, lambda path: read_measurement(path, spectra))
    else:
        from hpclss.pipeline.suites import boxes  # brings in the estimators, which only these suites need

        if suite.on_sky:
            from hpclss.pipeline.suites.surveys.tasks import plan_survey

            family = _filled_in(mock_family(analysis.suites, name), analysis) if suite.cut_sky else None
            tracers = {each: _filled_in(each, analysis) for each in suite.parents or (name,)}
            tasks, geometry_task, memory = plan_survey(name, suite, tracers, family, threads)
        elif len(suite.parents) == 2:
            tracers = {parent: _filled_in(parent, analysis) for parent in suite.parents}
            tasks, memory = boxes.plan_cross(name, suite, tracers, threads)
        else:
            followers = {other: _filled_in(other, analysis) for other in _followers(name, analysis)}
            plan = partial(boxes.plan_generated, name) if suite.generate else boxes.plan_files
            tasks, memory = plan(suite, followers, threads)
        require_mock_memory(memory)
        example = boxes.empty_measurement(suite)
    numbers = range(1, len(tasks) + 1)
    origins = LazyMapping(numbers, partial(_name_of, tasks))
    by_number = LazyMapping(numbers, partial(_task_of, tasks))
    return MockSet(example, volume, origins, by_number, memory, geometry_task=geometry_task)


def _following(name: str, suite: Suite, parent: MockSet) -> MockSet:
    """Return the plan of a suite that the tasks of its `parent` measure."""
    from hpclss.pipeline.suites import boxes

    return replace(parent, example=boxes.empty_measurement(suite), part=name)


def _check_paired(analysis: Analysis, sets: Mapping[str, MockSet]) -> None:
    """Refuse suites of the same mocks that differ in how many they have, or in their cosmology."""
    for name, suite in analysis.suites.items():
        if other := suite.same_mocks_as:
            with error_context(f"suites.{name}.same_mocks_as"):
                if len(sets[name].origins) != len(sets[other].origins):
                    raise ValueError(
                        f"it has {len(sets[name].origins)} mocks and '{other}' has {len(sets[other].origins)}, so they "
                        "cannot be paired by their numbers"
                    )
                if suite.generate and _filled_in(name, analysis).cosmology != _filled_in(other, analysis).cosmology:
                    raise ValueError("the two suites differ in 'cosmology'")


def _check_independent(analysis: Analysis) -> None:
    """Refuse generated data of two tracers that share their phases, since they are fitted as independent."""
    seeded: dict[int, str] = {}
    for name in filter(None, (each.data.suite for each in analysis.observables.values())):
        family = mock_family(analysis.suites, name)
        if (generate := analysis.suites[name].generate) and seeded.setdefault(generate.seed, family) != family:
            raise InputError(
                f"suites.{name}.generate.seed: '{seeded[generate.seed]}' has the same seed, so two tracers that are "
                "fitted as independent would share their phases. For a joint fit, give one 'same_mocks_as' the other"
            )


def _check_bins(mock_set: MockSet, mocks: Mocks) -> None:
    for number, mock in mocks.items():
        if not same_bins(mock, mock_set.example):
            origin = mock_set.origins[number]
            raise InputError(f"{origin}: its bins or multipoles differ from the first file's; is either truncated?")


def _check_distinct(mock_set: MockSet, mocks: Mocks) -> None:
    """Refuse two mocks that agree in their first multipole, since a copy would shrink the errors."""
    if mock_set.example.observable == "bao":  # so few values agree by chance
        return
    numbers = list(mocks)
    if pair := repeated_rows(np.array([mock.poles[0] for mock in mocks.values()])):
        original, copy = (mock_set.origins[numbers[index]] for index in pair)
        raise InputError(f"{copy} is a duplicate of {original}: they have the same values, and would count twice")


def plan_suites(analysis: Analysis, threads: int = 1) -> dict[str, MockSet]:
    """Each suite, with the mocks that tracers select, or all if no tracer uses it."""
    sets: dict[str, MockSet] = {}
    for name, suite in sorted(analysis.suites.items(), key=lambda item: bool(item[1].of)):
        with error_context(f"suites.{name}"):
            if isinstance(suite.of, str):
                sets[name] = _following(name, suite, sets[suite.of])
            else:
                sets[name] = _plan(name, analysis, threads)
    _check_paired(analysis, sets)
    wanted: dict[str, set[int]] = {}
    for _, key, source in _uses(analysis):
        if source.suite not in sets:
            choices = nearest(source.suite, list(sets)) if sets else "the file has no 'suites'"
            raise InputError(f"{key}.suite: there is no suite '{source.suite}'; {choices}")
        numbers = sets[source.suite].numbers(source)
        count = len(sets[source.suite].origins)
        if max(numbers) > count:
            raise InputError(f"{key}.select: there is no mock {max(numbers)}; the suite '{source.suite}' has {count}")
        wanted.setdefault(source.suite, set()).update(numbers)
    _check_independent(analysis)
    for name, numbers_wanted in wanted.items():
        if len(numbers_wanted) < len(sets[name].origins):
            origins = {number: sets[name].origins[number] for number in sorted(numbers_wanted)}
            tasks = {number: sets[name].tasks[number] for number in origins if sets[name].tasks}
            sets[name] = replace(sets[name], origins=origins, tasks=tasks)
        sets[name] = replace(sets[name], used=True)
    for name, mock_set in sets.items():
        if mock_set.tabulated:
            with error_context(f"suites.{name}"):
                _check_distinct(mock_set, {number: mock_set.tabulated[number] for number in mock_set.origins})
    return sets


def examine_catalogues(analysis: Analysis) -> None:
    """Raise InputError for a fault in the first catalogues of any suite, as far as a short read can show one."""
    for name, mock_set in plan_suites(analysis).items():
        if analysis.suites[name].catalogues and not analysis.suites[name].of:
            from hpclss.pipeline.suites.catalogues import examine_first_files

            with error_context(f"suites.{name}"):
                examine_first_files(_filled_in(name, analysis), list(mock_set.origins))


def tasks_of(sets: Iterable[MockSet]) -> list[Task]:
    """The tasks that measure `sets`. That of a suite's geometry, which is the longest, comes before its mocks'."""
    return [task for each in sets for task in (each.geometry_task, *each.tasks.values()) if task]


def collect_mocks(mock_set: MockSet, records: Mapping[int, Record]) -> Mocks:
    """Return a suite's measurements from its tasks' results, unless one is truncated or a copy of another."""
    if mock_set.tabulated:
        return {number: mock_set.tabulated[number] for number in mock_set.origins}
    mocks, points = {}, {}
    for number, task in mock_set.tasks.items():
        record = records[number][ALSO][mock_set.part] if mock_set.part else records[number]
        mocks[number] = mock_set.geometry.measurement(record) if mock_set.geometry else _as_measurement(record)
        points[task.name] = record.get("points", 0)
    usual = np.median([*points.values()] or [0])
    for name, count in points.items():
        if count < _FEWEST_POINTS * usual - 5 * np.sqrt(usual):
            raise InputError(f"{name}: has {count} points where the suite's median is {usual:.0f}; is it truncated?")
    _check_bins(mock_set, mocks)
    _check_distinct(mock_set, mocks)
    return mocks


def quickly_read(analysis: Analysis, sets: Mapping[str, MockSet]) -> dict[str, Mocks]:
    """Return the measurements of the suites that need no task: tables, and a few small files of spectra."""
    measured = {}
    for name, mock_set in sets.items():
        spectra = analysis.suites[name].spectra
        if mock_set.tabulated:
            measured[name] = mock_set.tabulated
        elif spectra and mock_set.used and len(mock_set.origins) <= _QUICK_FILES:
            paths = {number: Path(origin) for number, origin in mock_set.origins.items()}
            if sum(path.stat().st_size for path in paths.values()) <= _QUICK_BYTES:
                with error_context(f"suites.{name}"):
                    measured[name] = {number: read_measurement(path, spectra) for number, path in paths.items()}
                    _check_bins(mock_set, measured[name])
                    _check_distinct(mock_set, measured[name])
    return measured


def mean_of(mocks: Sequence[Measurement]) -> Measurement:
    """Return the mean of measurements in the same bins."""
    poles = np.mean([mock.poles for mock in mocks], axis=0)
    scale = np.mean([mock.scale for mock in mocks], axis=0)
    shot_noise = float(np.mean([mock.shot_noise for mock in mocks]))
    errors = mocks[0].errors if len(mocks) == 1 else None
    return replace(mocks[0], poles=poles, scale=scale, shot_noise=shot_noise, errors=errors)
