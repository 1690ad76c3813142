"""The tasks of a suite on the sky: one for each mock, and one for what its randoms give."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from hpclss.config.suites import Suite
from hpclss.core import Array, Record
from hpclss.errors import error_context
from hpclss.pipeline.file_tasks import FileTask
from hpclss.pipeline.suites.boxes import empty_measurement
from hpclss.pipeline.suites.on_demand import LazySequence
from hpclss.pipeline.suites.surveys.base import Mock, Outline, Survey, distances_of
from hpclss.pipeline.suites.surveys.catalogues import outline_files
from hpclss.pipeline.suites.surveys.cut_sky import outline_boxes
from hpclss.runner.keys import key_of
from hpclss.runner.tasks import Task
from hpclss.survey.close_pairs import check_theta_cut
from hpclss.survey.covariance import covariance_kernels
from hpclss.survey.lattice import BYTES_A_NODE, fit_box, plan_mesh
from hpclss.survey.overview import overview
from hpclss.survey.points import Points, sample_points
from hpclss.survey.randoms import PaintedRandoms, paint_randoms
from hpclss.survey.sky import effective_redshift
from hpclss.survey.spectrum import SurveySpectrum, measure_galaxies
from hpclss.survey.window import SAMPLE_SIZE, survey_window

_WINDOW_MEMORY = 400_000_000  # bytes
_FEWEST_TO_PLAN = 100  # points of a sample, for its extent to be that of the survey

_painted: dict[str, list[PaintedRandoms]] = {}  # those of the suite that this process measured last, by its key


@dataclass(frozen=True, eq=False)
class _Measurer:
    """Measures the mocks of a `survey` in the bins of its `suite`."""

    survey: Survey
    suite: Suite
    threads: int

    @property
    def edges(self) -> Array:
        return np.unique(empty_measurement(self.suite).bins)

    def shared_randoms(self) -> list[PaintedRandoms]:
        """Return each cap's painted randoms. A process paints them once for all of a suite's mocks."""
        survey = self.survey
        if survey.key not in _painted:
            _painted.clear()
            painted = []
            for cap, name in enumerate(survey.caps):
                with error_context(f"the randoms of {name}"):
                    randoms = survey.randoms(cap)
                    painted.append(paint_randoms(randoms, self.edges, theta_cut=survey.theta_cut, threads=self.threads))
            _painted[survey.key] = painted
        return _painted[survey.key]

    def measure_cap(self, mock: Mock, cap: int) -> tuple[Points, SurveySpectrum]:
        """Return a mock's galaxies in one cap, and their spectrum. All mocks have the modes of one box."""
        galaxies, own = self.survey.catalogues(mock, cap)
        randoms = self.shared_randoms()[cap]
        with error_context(mock.name if len(self.survey.caps) == 1 else f"{mock.name}, in {self.survey.caps[cap]}"):
            if own:
                box = randoms.modes.mesh.box
                randoms = paint_randoms(own, self.edges, box, theta_cut=randoms.theta_cut, threads=self.threads)
            return galaxies, measure_galaxies(galaxies, randoms, threads=self.threads)

    def measure(self, mock: Mock) -> Record:
        """Return the spectrum of each cap, and the number of galaxies in all."""
        spectra = []
        points = 0
        for cap in range(len(self.survey.caps)):
            galaxies, spectrum = self.measure_cap(mock, cap)
            spectra.append(asdict(spectrum))
            points += len(galaxies)
        return {"spectra": spectra, "points": points}

    def describe_cap(self, mock: Mock, cap: int) -> Record:
        """Return a cap's window, covariance kernels and effective redshift, and the spectrum that normalises them."""
        assert self.suite.cosmology
        galaxies, spectrum = self.measure_cap(mock, cap)
        sample = sample_points(self.survey.randoms(cap), SAMPLE_SIZE)
        randoms = Points(sample.positions, sample.weights)
        distances = distances_of(self.suite.cosmology)
        with error_context(f"the window of {self.survey.caps[cap]}"):
            window = survey_window(randoms, spectrum, self.survey.constraint, threads=self.threads)
            return {
                "name": self.survey.caps[cap],
                "spectrum": asdict(spectrum),
                "window": asdict(window),
                "kernels": asdict(covariance_kernels(randoms, spectrum, self.threads)),
                "z": effective_redshift(randoms, distances),
                "overview": overview(galaxies, sample, distances),
            }

    def describe(self, mock: Mock) -> Record:
        """Return the description of each cap, the cosmology, and the redshift of the boxes if it is cut from any."""
        assert self.suite.cosmology
        caps = [self.describe_cap(mock, cap) for cap in range(len(self.survey.caps))]
        return {"caps": caps, "cosmology": self.suite.cosmology.model_dump(), "snapshot": self.suite.z}


def _mock_task(measurer: _Measurer, mocks: Sequence[Mock], number: int) -> Task:
    mock = mocks[number - 1]
    key = f"{measurer.survey.key}.{number}" if measurer.suite.cut_sky else measurer.survey.key
    measure = partial(measurer.measure, mock)
    return FileTask(key, mock.name, measure, mock.files) if mock.files else Task(key, mock.name, measure)


def _mesh_memory(outline: Outline, k_max: float) -> int:
    """Return about the bytes of all caps' meshes. One that is too large for the memory raises InputError here."""
    boxes = [fit_box(sample.positions) for sample in outline.samples if len(sample) >= _FEWEST_TO_PLAN]
    return sum(BYTES_A_NODE * int(np.prod(plan_mesh(box, k_max).shape)) for box in boxes)


def plan_survey(name: str, suite: Suite, threads: int) -> tuple[Sequence[Task], Task, int]:
    """Return a task for each mock, the task of the suite's geometry, and the bytes that any of them needs."""
    outline = outline_boxes(name, suite) if suite.cut_sky else outline_files(suite)
    survey, first = outline.survey, outline.mocks[0]
    check_theta_cut(survey.theta_cut)
    measurer = _Measurer(survey, suite, threads)
    tasks = LazySequence(len(outline.mocks), partial(_mock_task, measurer, outline.mocks))

    key = key_of(survey.key, survey.constraint)
    label = f"the window of {name}"
    describe = partial(measurer.describe, first)
    files = tuple(dict.fromkeys(first.files + outline.shared_files))
    geometry = FileTask(key, label, describe, files) if files else Task(key, label, describe)
    return tasks, geometry, outline.memory + _mesh_memory(outline, measurer.edges[-1]) + _WINDOW_MEMORY
