"""The stages that measure mocks and estimate covariances, and the plain files that they leave for users."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.covariance.sample import sample_covariance
from hpclss.formats.exported import covariance_text, measurement_text, mock_columns_text, value_names
from hpclss.formats.layout import VALUE_COLUMNS
from hpclss.parallel.world import on_root
from hpclss.pipeline.inputs import tracer_inputs
from hpclss.pipeline.measuring import measure_suites
from hpclss.pipeline.mock_sets import Mocks, MockSet, mean_of, plan_suites
from hpclss.pipeline.workspace import Workspace
from hpclss.store.files import write_atomically


def _folder(workspace: Workspace, kind: str, name: str) -> Path:
    return workspace.output / kind / quote(name, safe="").replace(".", "%2E")


def _holds(path: Path, contents: bytes) -> bool:
    return path.is_file() and path.read_bytes() == contents


def _write(path: Path, contents: bytes) -> None:
    """Leave a file that is up to date alone, so that an analysis which reads it does not see a change."""
    if not _holds(path, contents):
        write_atomically(path, contents)


def _write_suite(folder: Path, mock_set: MockSet, mocks: Mocks) -> None:
    members = list(mocks.values())
    mean = measurement_text(replace(mean_of(members), mocks=len(members), volume=mock_set.volume or members[0].volume))
    if not _holds(folder / "mean.txt", mean):  # what was written from other mocks must not stay beside it
        for name in {"covariance", *VALUE_COLUMNS} - set(value_names(members[0])):
            (folder / f"{name}.txt").unlink(missing_ok=True)
    _write(folder / "mean.txt", mean)
    for name in value_names(members[0]):
        _write(folder / f"{name}.txt", mock_columns_text(members, name))
    lines = [f"{number}\t{mock.shot_noise!r}\t{mock_set.origins[number]}\n" for number, mock in mocks.items()]
    _write(folder / "mocks.txt", "".join(["# mock\tshot_noise\torigin\n", *lines]).encode())


def export_measurements(analysis: Analysis, workspace: Workspace) -> tuple[dict[str, MockSet], dict[str, Mocks]]:
    """Measure every suite, and write its mocks' spectra and their mean under `suites/NAME/`. Collective."""
    sets = on_root(lambda: plan_suites(analysis, workspace.threads))
    measured = measure_suites(sets, workspace)
    for name in sets:
        on_root(partial(_write_suite, _folder(workspace, "suites", name), sets[name], measured[name]))
    return sets, measured


def export_covariances(analysis: Analysis, workspace: Workspace) -> None:
    """Also write each suite's sample covariance, and under `tracers/NAME/` what each tracer fits. Collective."""
    sets, measured = export_measurements(analysis, workspace)

    def write() -> None:
        for name, mocks in measured.items():
            path, members = _folder(workspace, "suites", name) / "covariance.txt", list(mocks.values())
            if len(members) > 1:
                matrix = sample_covariance(np.array([member.poles for member in members]))
                _write(path, covariance_text(matrix, members[0], len(members), sets[name].volume or members[0].volume))
        for name, inputs in tracer_inputs(analysis, sets, measured).items():
            folder = _folder(workspace, "tracers", name)
            # The covariance beside it may be scaled to the mean already, so the data do not state their mocks.
            _write(folder / "data.txt", measurement_text(replace(inputs.data, mocks=None)))
            _write(folder / "covariance.txt", covariance_text(inputs.covariance, inputs.data, inputs.covariance_mocks))

    on_root(write)
