"""Read an output folder of any released version, and fill in what results have gained since."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.core import Measurement, Record
from hpclss.errors import InputError
from hpclss.result import THEORY_ERROR, Result, read_result

_PRIORS_OF_0_1 = {"westcoast": "boss_maxf", "eastcoast": "galaxies"}  # what a file that named none was fitted with


def _fitted_measurement(tracer: Record) -> Measurement | None:
    """Return a tracer's data in the bins that their centres imply, or None if those are not evenly spaced."""
    ells, centres = np.unique(tracer["ell"]), np.unique(tracer["centre"])
    steps = np.diff(centres)
    if not steps.size or not np.allclose(steps, steps[0]):
        return None
    bins = centres[:, None] + np.array([-0.5, 0.5]) * steps.mean()
    return Measurement(
        tracer["observable"], tuple(ells.tolist()), bins, centres, tracer["measured"].reshape(len(ells), -1)
    )


def _sample_of_0_1(result: Result, name: str) -> Record:
    """Describe a tracer's sample, which version 0.1 did not store. Windows and mean wavenumbers need its inputs."""
    from hpclss.pipeline.inputs.tracers import TracerInputs, check_inputs
    from hpclss.pipeline.problems import tracer_sample
    from hpclss.prediction import sample_record

    model = result.settings["model"]
    settings = result.settings | {"model": model | {"priors": model["priors"] or _PRIORS_OF_0_1.get(model["basis"])}}
    try:
        analysis = Analysis.model_validate(settings)
        tracer, data = analysis.observables[name], _fitted_measurement(result.posterior["tracers"][name])
        if tracer.window or tracer.mode_averaged or data is None:
            if tracer.data.suite and not analysis.suites[tracer.data.suite].spectra:
                raise InputError("its mocks have to be measured again, by running the analysis")
            inputs = check_inputs(analysis.model_copy(update={"tracers": {name: analysis.tracers[name]}}))[name]
        else:
            inputs = TracerInputs(data, np.zeros(0), None)
    except ValueError as error:
        return {"missing": str(error)}
    return sample_record(
        tracer_sample(analysis, name, {name: replace(inputs, fiducial=tracer.fiducial, box_size=None)})
    )


def load_result(folder: Path, name: str | None = None, with_samples: bool = False) -> Result:
    """Return the result in `folder`. `with_samples` makes an early one able to predict, which needs the model."""
    result = read_result(folder, name)
    if "cautions" in result.summary:
        return result

    from hpclss.inference.diagnostics import cautions_of

    result = replace(result, cautions=cautions_of(result))
    if result.summary["theory_error"]:
        with suppress(OSError):
            result = replace(result, theory_errors=json.loads((folder / THEORY_ERROR).read_bytes())["tracers"])
    for tracer, record in result.posterior["tracers"].items():
        if error := result.theory_errors.get(tracer):
            kinds = [error["envelope"], "envelope1"] if error["iterated"] else [error["envelope"]]
            record["envelopes"] = {kind: np.array(error["curves"][kind]) for kind in kinds}
        if with_samples:
            record["sample"] = _sample_of_0_1(result, tracer)
    return result
