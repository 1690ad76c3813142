"""The tasks of a suite on the sky: one for each mock, and one for what its randoms give."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from hpclss.config.suites import Suite
from hpclss.core import Array, Record
from hpclss.errors import error_context
from hpclss.pipeline.file_tasks import FileTask
from hpclss.pipeline.suites.boxes import empty_measurement
from hpclss.pipeline.suites.on_demand import LazySequence
from hpclss.pipeline.suites.surveys.base import Mock, Outline, Survey, distances_of
from hpclss.pipeline.suites.surveys.catalogues import outline_files
from hpclss.pipeline.suites.surveys.cross import check_cross, share_randoms
from hpclss.pipeline.suites.surveys.cut_sky import outline_boxes
from hpclss.runner.keys import key_of
from hpclss.runner.tasks import Task
from hpclss.survey.close_pairs import check_theta_cut
from hpclss.survey.covariance import covariance_kernels
from hpclss.survey.lattice import BYTES_A_NODE, Box, fit_box, plan_mesh
from hpclss.survey.overview import overview
from hpclss.survey.points import Points, PointSource, sample_points
from hpclss.survey.randoms import PaintedRandoms, paint_together
from hpclss.survey.sky import effective_redshift
from hpclss.survey.spectrum import SurveySpectrum, measure_cross, measure_galaxies
from hpclss.survey.window import SAMPLE_SIZE, survey_window

_WINDOW_MEMORY = 600_000_000  # bytes
_FEWEST_TO_PLAN = 100  # points of a sample, for its extent to be that of the survey

# The randoms of the suite that this process measured last, by its key: those of each tracer, in each cap.
_painted: dict[str, list[list[PaintedRandoms]]] = {}


@dataclass(frozen=True, eq=False)
class _Measurer:
    """Measures the mocks of a `suite`, in its bins. A mock has one `Mock` for each of the `surveys`.

    Attributes:
        key: A hash of all that a measurement depends on, besides its mock.
        surveys: That of one tracer, or those of the two in a cross-spectrum.
        random_sets: How many of those have distinct randoms. Two tracers that share theirs use the first one's.
    """

    key: str
    surveys: tuple[Survey, ...]
    random_sets: int
    suite: Suite
    threads: int

    @property
    def edges(self) -> Array:
        return np.unique(empty_measurement(self.suite).bins)

    @property
    def caps(self) -> Sequence[str]:
        return self.surveys[0].caps

    def randoms(self, cap: int) -> list[PointSource]:
        return [survey.randoms(cap) for survey in self.surveys[: self.random_sets]]

    def paint(self, randoms: Sequence[PointSource], box: Box | None = None) -> list[PaintedRandoms]:
        return paint_together(randoms, self.edges, box, theta_cut=self.surveys[0].theta_cut, threads=self.threads)

    def shared_randoms(self) -> list[list[PaintedRandoms]]:
        """Return each cap's painted randoms. A process paints them once for all of a suite's mocks."""
        if self.key not in _painted:
            _painted.clear()
            painted = []
            for cap, name in enumerate(self.caps):
                with error_context(f"the randoms of {name}"):
                    painted.append(self.paint(self.randoms(cap)))
            _painted[self.key] = painted
        return _painted[self.key]

    def measure_cap(self, mocks: Sequence[Mock], cap: int) -> tuple[Sequence[Points], SurveySpectrum]:
        """Return each tracer's galaxies in one cap of a mock, and the spectrum. All mocks have the modes of one box."""
        catalogues = [survey.catalogues(mock, cap) for survey, mock in zip(self.surveys, mocks, strict=True)]
        galaxies, own = zip(*catalogues, strict=True)
        painted = self.shared_randoms()[cap]
        with error_context(_name_of(mocks) + (f", in {self.caps[cap]}" if len(self.caps) > 1 else "")):
            if any(own):
                sources = [own[tracer] or shared for tracer, shared in enumerate(self.randoms(cap))]
                painted = self.paint(sources, painted[0].modes.mesh.box)
            if len(galaxies) == 1:
                return galaxies, measure_galaxies(galaxies[0], painted[0], threads=self.threads)
            return galaxies, measure_cross(galaxies, (painted[0], painted[-1]), threads=self.threads)

    def measure(self, mocks: Sequence[Mock]) -> Record:
        """Return the spectrum of each cap, and the number of galaxies in all."""
        spectra = []
        points = 0
        for cap in range(len(self.caps)):
            galaxies, spectrum = self.measure_cap(mocks, cap)
            spectra.append(asdict(spectrum))
            points += sum(map(len, galaxies))
        return {"spectra": spectra, "points": points}

    def describe_cap(self, mocks: Sequence[Mock], cap: int) -> Record:
        """Return a cap's window, covariance kernels and effective redshift, and the spectrum that normalises them.

        A cross-spectrum has no kernels, and the overview of its first tracer.
        """
        assert self.suite.cosmology
        galaxies, spectrum = self.measure_cap(mocks, cap)
        samples = [sample_points(source, SAMPLE_SIZE) for source in self.randoms(cap)]
        randoms, *others = (Points(sample.positions, sample.weights) for sample in samples)
        other_randoms = others[0] if others else None
        distances = distances_of(self.suite.cosmology)
        constraint = self.surveys[0].constraint
        with error_context(f"the window of {self.caps[cap]}"):
            window = survey_window(randoms, spectrum, constraint, other_randoms=other_randoms, threads=self.threads)
            return {
                "name": f"{self.caps[cap]} of {self.suite.parents[0]}" if spectrum.cross else self.caps[cap],
                "spectrum": asdict(spectrum),
                "window": asdict(window),
                "kernels": None if spectrum.cross else asdict(covariance_kernels(randoms, spectrum, self.threads)),
                "z": effective_redshift(randoms, distances, other_randoms),
                "overview": overview(galaxies[0], samples[0], distances),
            }

    def describe(self, mocks: Sequence[Mock]) -> Record:
        """Return the description of each cap, the cosmology, and the redshift of the boxes if it is cut from any."""
        assert self.suite.cosmology
        caps = [self.describe_cap(mocks, cap) for cap in range(len(self.caps))]
        return {"caps": caps, "cosmology": self.suite.cosmology.model_dump(), "snapshot": self.suite.z}


def _name_of(mocks: Sequence[Mock]) -> str:
    return " × ".join(mock.name for mock in mocks)


def _task(key: str, name: str, compute: Callable[[], Record], files: Iterable[Path]) -> Task:
    distinct = tuple(dict.fromkeys(files))
    return FileTask(key, name, compute, distinct) if distinct else Task(key, name, compute)


def _mock_task(measurer: _Measurer, outlines: Sequence[Outline], number: int) -> Task:
    mocks = [outline.mocks[number - 1] for outline in outlines]
    key = f"{measurer.key}.{number}" if measurer.suite.cut_sky else measurer.key
    files = [path for mock in mocks for path in mock.files]
    return _task(key, _name_of(mocks), partial(measurer.measure, mocks), files)


def _mesh_memory(outline: Outline, k_max: float) -> int:
    """Return about the bytes of all caps' meshes. One that is too large for the memory raises InputError here."""
    boxes = [fit_box(sample.positions) for sample in outline.samples if len(sample) >= _FEWEST_TO_PLAN]
    return sum(BYTES_A_NODE * int(np.prod(plan_mesh(box, k_max).shape)) for box in boxes)


def plan_survey(
    name: str, suite: Suite, tracers: Mapping[str, Suite], family: Suite | None, threads: int
) -> tuple[Sequence[Task], Task, int]:
    """Return a task for each mock, the task of the suite's geometry, and the bytes that any of them needs.

    Args:
        name, suite: What is measured.
        tracers: The suite itself by its name; or the two whose cross-spectrum it is.
        family: For mocks that are cut from boxes, the suite that sets where the survey lies in them.
        threads: How many each task has.
    """
    outlines = [
        outline_boxes(tracer, each, family) if each.cut_sky else outline_files(each) for tracer, each in tracers.items()
    ]
    surveys = tuple(outline.survey for outline in outlines)
    check_theta_cut(surveys[0].theta_cut)
    key, random_sets = surveys[0].key, 1
    if suite.of:
        check_cross(tracers, outlines)
        key = key_of([survey.key for survey in surveys], suite.bin_width, suite.k_max)
        random_sets = 1 if share_randoms(*tracers.values()) else 2
    measurer = _Measurer(key, surveys, random_sets, suite, threads)
    tasks = LazySequence(len(outlines[0].mocks), partial(_mock_task, measurer, outlines))

    first = [outline.mocks[0] for outline in outlines]
    files = [path for outline in outlines for path in outline.mocks[0].files + outline.shared_files]
    geometry_key = key_of(key, surveys[0].constraint)
    geometry = _task(geometry_key, f"the window of {name}", partial(measurer.describe, first), files)
    memory = sum(outline.memory + _mesh_memory(outline, measurer.edges[-1]) + _WINDOW_MEMORY for outline in outlines)
    return tasks, geometry, memory
