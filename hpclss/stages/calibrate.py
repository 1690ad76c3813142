"""The calibration stage, and the data sets that the likelihood sees."""

from collections.abc import Mapping
from functools import partial

from hpclss.config.analysis import Analysis
from hpclss.config.base import nearest
from hpclss.core import Record
from hpclss.errors import InputError
from hpclss.inference.calibration import Calibration, calibrate, profile_cuts
from hpclss.likelihood.block import Block
from hpclss.likelihood.dataset import DataSet, allow_for_mocks, flatten
from hpclss.likelihood.theory_error import with_theory_error
from hpclss.numerics.surface import constant_surface
from hpclss.stages.exact import ExactModel, exact_vectors, nuisance_priors
from hpclss.stages.inputs import TracerInputs
from hpclss.stages.workspace import Task, Workspace
from hpclss.store.keys import key_of


def _given_k_fid(analysis: Analysis, tracer: str) -> float | None:
    k_fid = analysis.theory_error.k_fid if analysis.theory_error else None
    return k_fid.get(tracer) if isinstance(k_fid, dict) else k_fid


def check_calibration(analysis: Analysis) -> None:
    """Refuse settings of theoretical error that cannot work."""
    if not analysis.theory_error:
        return
    for name in analysis.theory_error.k_fid if isinstance(analysis.theory_error.k_fid, dict) else ():
        if name not in analysis.tracers:
            raise InputError(f"theory_error.k_fid: no tracer '{name}'; {nearest(name, list(analysis.tracers))}")
    for name, tracer in analysis.tracers.items():
        if not tracer.calibration:
            raise InputError(f"tracers.{name}.calibration: theory_error needs mocks to calibrate on")
        k_fid = _given_k_fid(analysis, name)
        if k_fid and not tracer.range[0] < k_fid <= tracer.range[1]:
            raise InputError(f"theory_error.k_fid: {k_fid} is outside the range {list(tracer.range)} of {name}")


def calibration_keys(exact: ExactModel, inputs: Mapping[str, TracerInputs]) -> dict[str, str]:
    """What each tracer's calibration depends on; nothing for a sharp cut."""
    return {
        name: key_of(
            exact.key,
            name,
            _given_k_fid(exact.analysis, name),
            [given.calibration, given.calibration_covariance, given.covariance, given.covariance_mocks],
        )
        for name, given in inputs.items()
        if exact.analysis.theory_error
    }


def calibrate_tracers(
    exact: ExactModel, workspace: Workspace, inputs: Mapping[str, TracerInputs]
) -> dict[str, Calibration]:
    """Each tracer's theoretical error, at the fiducial cosmology. Collective."""
    analysis, keys = exact.analysis, calibration_keys(exact, inputs)
    if not keys:
        return {}
    terms, _ = exact.split(exact_vectors(exact, workspace, exact.fiducial_point[None])[0])

    def compute(name: str) -> Record:
        given, priors = inputs[name], nuisance_priors(analysis, name)
        assert given.calibration and given.calibration_covariance is not None
        mean = flatten(given.calibration, given.covariance)
        if not profile_cuts(mean, len(priors)).size:
            raise InputError(f"tracers.{name}.range: {len(mean.values)} values are too few to calibrate theory_error")
        block = Block(name, mean, (), constant_surface(terms[name]), exact.models[name].monomials, priors)
        return vars(
            calibrate(block, given.calibration_covariance, given.covariance_mocks, _given_k_fid(analysis, name))
        )

    tasks = [Task(key, f"calibration of {name}", partial(compute, name)) for name, key in keys.items()]
    shelf = workspace.complete("calibrate", tasks)
    return {name: Calibration(**shelf[key]) for name, key in keys.items()}


def fitted_data(
    analysis: Analysis, inputs: Mapping[str, TracerInputs], calibrations: Mapping[str, Calibration]
) -> dict[str, DataSet]:
    """The data sets with the Hartlap and Percival factors, and after those the theoretical error."""
    datasets = {}
    for name, given in inputs.items():
        parameters = len(analysis.cosmology.vary) + len(nuisance_priors(analysis, name))
        data = allow_for_mocks(flatten(given.data, given.covariance), given.covariance_mocks, parameters)
        if settings := analysis.theory_error:
            curve = calibrations[name].curve
            data = with_theory_error(data, curve, curve, settings.delta_k, settings.delta_ell)
        datasets[name] = data
    return datasets
