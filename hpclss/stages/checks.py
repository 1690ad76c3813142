"""Everything that can be refused before any costly work."""

from hpclss.config.analysis import Analysis
from hpclss.config.base import check_choice
from hpclss.config.cosmology import CosmologyParameters
from hpclss.errors import InputError
from hpclss.likelihood.block import marginalisable
from hpclss.stages.calibrate import check_calibration
from hpclss.stages.grid import first_design
from hpclss.stages.inputs import check_inputs
from hpclss.stages.mock_sets import under
from hpclss.stages.problems import Problem, outline


def _check_grid(problem: Problem) -> None:
    exact, points = problem.exact, first_design(problem.exact, problem.grid).points
    with under("grid.steps" if problem.grid.design == "full" else "cosmology.vary"):
        for extreme in (points.min(axis=0), points.max(axis=0)):
            values = zip(exact.names, extreme.tolist(), strict=True)
            corner = exact.base.replacing(
                {name: value for name, value in values if name in CosmologyParameters.model_fields}
            )
        if problem.grid.design == "full" and corner.w0 + corner.wa >= 1 / 3:
            raise ValueError("the grid would reach w0 + wa ≥ 1/3, which CLASS rejects")


def _sampled(problem: Problem) -> list[str]:
    names = list(problem.exact.names)
    for name, part in problem.exact.parts.items():
        linear = marginalisable(part.monomials, part.nuisance) if problem.analysis.model.marginalise else ()
        names += [f"{name}.{parameter}" for parameter in part.nuisance if parameter not in linear]
    return names


def check_analysis(analysis: Analysis) -> list[Problem]:
    """Raise InputError for anything wrong with the settings or the files; else outline the fits. Not collective."""
    inputs = check_inputs(analysis)
    if not inputs and not (analysis.external and analysis.cosmology.vary):
        raise InputError("there is nothing to fit: give 'tracers', or 'external' data and parameters in cosmology.vary")
    problems = outline(analysis, inputs)
    sampled = []
    for problem in problems:
        if not (own := _sampled(problem)):
            raise InputError("there is nothing to sample: give cosmology.vary a parameter")
        sampled += own
        check_calibration(problem)
        _check_grid(problem)
    for name in analysis.profile:
        check_choice("profile", name, sampled)
    return problems
