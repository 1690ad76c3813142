"""The stages that measure mocks and estimate covariances, and the plain files that they leave for users."""

import io
from functools import partial
from pathlib import Path
from urllib.parse import quote

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.inputs import VALUE_COLUMNS, bin_columns
from hpclss.core import Array, Measurement
from hpclss.covariance.sample import sample_covariance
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


def _table(table: Array, *header: str) -> bytes:
    buffer = io.BytesIO()
    np.savetxt(buffer, table, fmt="%.17g", header="\n".join(header), encoding="utf-8")
    return buffer.getvalue()


def _value_names(measurement: Measurement) -> list[str]:
    names = {meaning: name for name, meaning in VALUE_COLUMNS.items()}
    return [names[measurement.observable, ell] for ell in measurement.ells]


def _as_text(measurement: Measurement, title: str) -> bytes:
    """In the form that `file:` reads back with no further settings."""
    about_bins = [measurement.scale, *measurement.bins.T] + [measurement.modes] * (measurement.modes is not None)
    names = [*bin_columns(measurement.observable)[: len(about_bins)], *_value_names(measurement)]
    table = np.column_stack([*about_bins, *measurement.poles])
    return _table(table, title, f"shot_noise = {measurement.shot_noise!r}", " ".join(names))


def _write_covariance(path: Path, matrix: Array, like: Measurement, mocks: int | None) -> None:
    order = f"{len(like.bins)} bins of {', then of '.join(_value_names(like))}"
    _write(path, _table(matrix, order, f"mocks = {mocks}, with no Hartlap factor" if mocks else "taken as exact"))


def _write_suite(folder: Path, mock_set: MockSet, mocks: Mocks) -> None:
    members = list(mocks.values())
    mean = _as_text(mean_of(members), f"mean of {len(members)} mocks")
    if not _holds(folder / "mean.txt", mean):  # what was written from other mocks must not stay beside it
        for name in {"covariance", *VALUE_COLUMNS} - set(_value_names(members[0])):
            (folder / f"{name}.txt").unlink(missing_ok=True)
    _write(folder / "mean.txt", mean)
    for row, name in enumerate(_value_names(members[0])):
        table = np.column_stack([member.poles[row] for member in members])
        _write(folder / f"{name}.txt", _table(table, "a row for each bin of mean.txt, and a column for each mock"))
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
                _write_covariance(path, matrix, members[0], len(members))
        for name, inputs in tracer_inputs(analysis, sets, measured).items():
            folder = _folder(workspace, "tracers", name)
            _write(folder / "data.txt", _as_text(inputs.data, "the fitted data"))
            _write_covariance(folder / "covariance.txt", inputs.covariance, inputs.data, inputs.covariance_mocks)

    on_root(write)
