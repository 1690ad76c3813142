"""Everything that can be refused before any costly work."""

from pydantic import ValidationError

from hpclss.config.analysis import Analysis
from hpclss.config.cosmology import CosmologyParameters
from hpclss.errors import InputError
from hpclss.stages.calibrate import check_calibration
from hpclss.stages.grid import first_design
from hpclss.stages.inputs import check_inputs

HIGHEST_K = 1.0  # h/Mpc; one-loop theory fails well below this


def _check_grid(analysis: Analysis) -> None:
    points, fiducial = first_design(analysis).points, analysis.cosmology.fiducial.model_dump()
    for extreme in (points.min(axis=0), points.max(axis=0)):
        try:
            CosmologyParameters(**fiducial | dict(zip(analysis.cosmology.vary, extreme, strict=True)))
        except ValidationError as error:
            problem = error.errors()[0]
            name = problem["loc"][0]
            key = "grid.steps" if analysis.grid.design == "full" else "cosmology.vary"
            raise InputError(f"{key}.{name}: the grid would reach {problem['input']:.4g}. {problem['msg']}") from None


def check_analysis(analysis: Analysis, fitting: bool = True) -> None:
    """Raise InputError for anything wrong with the settings or the files. Not collective."""
    check_inputs(analysis)
    if not fitting:
        return
    if not analysis.tracers:
        raise InputError("tracers: there is nothing to fit")
    for name, tracer in analysis.tracers.items():
        if tracer.range[1] > HIGHEST_K:
            raise InputError(f"tracers.{name}.range: the model is limited to k ≤ {HIGHEST_K} h/Mpc")
    check_calibration(analysis)
    _check_grid(analysis)
