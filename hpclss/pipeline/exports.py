"""The plain files of spectra and covariances that are left for users, under `suites/` and `tracers/`.

A list beside them says what each folder was made from, so that a later job can bring it up to date.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.inputs import DataSource
from hpclss.core import Array, Record
from hpclss.covariance.sample import sample_covariance
from hpclss.errors import InputError
from hpclss.formats.exported import (
    covariance_text,
    joint_covariance_text,
    measurement_text,
    mock_columns_text,
    value_names,
)
from hpclss.formats.layout import VALUE_COLUMNS
from hpclss.pipeline.inputs.tracers import TracerInputs
from hpclss.pipeline.outputs import input_files, new_previous_folder, output_of, status_key
from hpclss.pipeline.problems import joint_vectors
from hpclss.pipeline.review.declared import box_cosmology
from hpclss.pipeline.suites.measuring import Measured
from hpclss.pipeline.suites.mock_sets import mean_of
from hpclss.runner.keys import key_of
from hpclss.storage import holds, write_atomically

_LIST = ".exports.json"
_COVARIANCE = "covariance.txt"
_JOINT_COVARIANCE = "joint_covariance.txt"
_TRACER_FILES = ("data.txt", _COVARIANCE, _JOINT_COVARIANCE)
_SURVEY_FILES = ("spectrum.h5", "window.h5", "gaussian_covariance.h5", "covariance.h5")
_ALL_FILES = ("mean.txt", "mocks.txt", *_SURVEY_FILES, *_TRACER_FILES, *(f"{name}.txt" for name in VALUE_COLUMNS))

Files = dict[str, bytes]  # by name


def _folder(kind: str, name: str) -> str:
    return f"{kind}/{quote(name, safe='').replace('.', '%2E')}"


def _suite_files(analysis: Analysis, name: str, measured: Measured, with_covariance: bool) -> Files:
    mock_set, mocks = measured.sets[name], measured.mocks[name]
    members = list(mocks.values())
    cosmology = box_cosmology(analysis, DataSource(suite=name))
    redshifts = {each.z for each in analysis.observables.values() if each.data.suite == name}
    stated = [analysis.suites[name].z, members[0].z, redshifts.pop() if len(redshifts) == 1 else None]
    mean = replace(mean_of(members), z=next((z for z in stated if z is not None), None))
    volume = mock_set.volume or members[0].volume
    origins = [f"{number}\t{mock.shot_noise!r}\t{mock_set.origins[number]}\n" for number, mock in mocks.items()]
    files = {
        "mean.txt": measurement_text(
            replace(mean, mocks=len(members), volume=volume), cosmology=cosmology.model_dump() if cosmology else None
        ),
        "mocks.txt": "".join(["# mock\tshot_noise\torigin\n", *origins]).encode(),
        **{f"{column}.txt": mock_columns_text(members, column) for column in value_names(members[0])},
    }
    matrix = None
    if with_covariance and len(members) > 1:
        matrix = sample_covariance(np.array([member.poles for member in members]))
        files[_COVARIANCE] = covariance_text(matrix, mean, len(members), volume)
    if mock_set.geometry:
        files |= mock_set.geometry.lsstypes_files(mean, matrix)
    return files


def _on_every_value(matrix: Array, members: Sequence[TracerInputs]) -> Array:
    """Return the covariance of the fitted values of `members` with a row of NaN for each value that is not fitted."""
    fitted = np.concatenate(
        [np.ones(each.data.poles.size, bool) if each.fitted is None else each.fitted.ravel() for each in members]
    )
    padded = np.full((len(fitted), len(fitted)), np.nan)
    padded[np.ix_(fitted, fitted)] = matrix
    return padded


def _tracer_files(inputs: Mapping[str, TracerInputs]) -> dict[str, Files]:
    """Return the files of each observable. The first of a joint vector has the covariance of all of it too."""
    files = {}
    for name, each in inputs.items():
        poles = each.data.poles if each.fitted is None else np.where(each.fitted, each.data.poles, np.nan)
        data = replace(each.data, poles=poles, mocks=None)  # the covariance may be scaled to the mean already
        covariance = covariance_text(_on_every_value(each.covariance, [each]), each.data, each.covariance_mocks)
        distances = each.fiducial.model_dump() if each.fiducial else None
        files[name] = {"data.txt": measurement_text(data, distances=distances), _COVARIANCE: covariance}
    for vector in joint_vectors(inputs):
        if len(vector.names) > 1:
            matrix = _on_every_value(vector.covariance, [inputs[name] for name in vector.names])
            files[vector.names[0]][_JOINT_COVARIANCE] = joint_covariance_text(matrix, vector.names, vector.mocks)
    return files


def _refuse_inputs(analysis: Analysis, targets: Iterable[Path]) -> None:
    if existing := [path for path in targets if path.exists()]:
        inputs = {(status.st_dev, status.st_ino) for status in map(Path.stat, input_files(analysis, of_suites=True))}
        for path in existing:
            if (path.stat().st_dev, path.stat().st_ino) in inputs:
                raise InputError(f"output: {path} is an input, and would be written over; choose another folder")


def check_exports_spare_inputs(analysis: Analysis) -> None:
    """Refuse, before any mock is measured, to write a tracer's files where one of the inputs lies."""
    folders = [output_of(analysis) / _folder("tracers", name) for name in analysis.observables]
    _refuse_inputs(analysis, [folder / name for folder in folders for name in _TRACER_FILES])


def _read_list(output: Path) -> Record:
    try:
        return dict(json.loads((output / _LIST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _replace_folders(analysis: Analysis, wanted: Mapping[str, Files], spare_inputs: bool) -> None:
    """Make each folder hold just its `wanted` files of ours. What they replace moves to `previous/`.

    A folder that holds an input is left as it is if `spare_inputs`, and is otherwise an InputError if it must change.
    """
    output, previous = output_of(analysis), None
    stale_files = {}
    for folder, files in wanted.items():
        paths = [path for name in _ALL_FILES if (path := output / folder / name).exists()]
        stale = [path for path in paths if path.name not in files or not holds(path, files[path.name])]
        try:
            _refuse_inputs(analysis, stale)
            stale_files[folder] = stale
        except InputError:
            if not spare_inputs:
                raise
    for folder, stale in stale_files.items():
        for path in stale:
            previous = previous or new_previous_folder(output)
            (previous / folder).mkdir(parents=True, exist_ok=True)
            path.rename(previous / folder / path.name)
        for name, contents in wanted[folder].items():
            if not (output / folder / name).exists():
                write_atomically(output / folder / name, contents)


def _suite_key(analysis: Analysis, name: str) -> str:
    return key_of(status_key(analysis.suites[name]), analysis.cosmology.fiducial)


def export(analysis: Analysis, measured: Measured, with_covariances: bool = False, only_refresh: bool = False) -> None:
    """Write the measured suites' spectra and, `with_covariances`, their covariances and what each tracer fits.

    Whatever an earlier job exported is brought up to date too, or set aside if it cannot be. With `only_refresh`,
    nothing else is written.
    """
    output = output_of(analysis)
    earlier = _read_list(output)
    if only_refresh and not earlier:
        return
    wanted: dict[str, Files] = {folder: {} for folder in earlier}
    keys: Record = {}
    for name in analysis.suites:
        folder = _folder("suites", name)
        if name in measured.mocks and (folder in earlier or not only_refresh):
            with_covariance = with_covariances or (output / folder / _COVARIANCE).exists()
            wanted[folder] = _suite_files(analysis, name, measured, with_covariance)
            keys[folder] = _suite_key(analysis, name)
        elif folder in earlier and earlier[folder] == _suite_key(analysis, name):
            del wanted[folder]
            keys[folder] = earlier[folder]
    if tracers := [name for name in analysis.observables if with_covariances or _folder("tracers", name) in earlier]:
        files = _tracer_files(measured.inputs(analysis))
        for name in tracers:
            wanted[_folder("tracers", name)] = files[name]
            keys[_folder("tracers", name)] = None
    write_atomically(output / _LIST, json.dumps(dict.fromkeys(earlier | keys)).encode())  # in case of a kill
    _replace_folders(analysis, wanted, spare_inputs=only_refresh)
    write_atomically(output / _LIST, json.dumps(keys).encode())
