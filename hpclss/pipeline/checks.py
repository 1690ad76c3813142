"""Everything that can be refused before any costly work."""

from hpclss.config.analysis import Analysis
from hpclss.config.cosmology import CosmologyParameters
from hpclss.errors import InputError, check_choice, error_context
from hpclss.inference.calibration import profile_cuts
from hpclss.likelihood.dataset import flatten
from hpclss.parameters import Prior, tracer_of
from hpclss.pipeline.inputs import check_inputs
from hpclss.pipeline.problems import Problem, tracer_problems, with_conversion
from hpclss.pipeline.stored_error import read_stored
from hpclss.theory.model import DAMPING


def _check_grid(problem: Problem) -> None:
    exact, points = problem.exact, problem.design.points
    with error_context("grid.steps" if problem.grid.design == "full" else "cosmology.vary"):
        for extreme in (points.min(axis=0), points.max(axis=0)):
            values = zip(exact.names, extreme.tolist(), strict=True)
            corner = exact.base.replacing(
                {name: value for name, value in values if name in CosmologyParameters.model_fields}
            )
        if problem.grid.design == "full" and corner.w0 + corner.wa >= 1 / 3:
            raise ValueError("the grid would reach w0 + wa ≥ 1/3, which CLASS rejects")


def _check_calibration(problem: Problem) -> None:
    """Refuse settings of theoretical error that cannot work."""
    if not (settings := problem.analysis.theory_error) or not problem.tracers:
        return
    for name in settings.k_fid if isinstance(settings.k_fid, dict) else ():
        check_choice("theory_error.k_fid", name, problem.analysis.tracers)
        if name in problem.tracers.keys() - problem.power_spectra.keys():
            raise InputError(f"theory_error.k_fid: {name} is a correlation function, which keeps its sharp cut")
    for name in settings.cosmology:
        if tracer_of(name) in set(problem.analysis.tracers) - set(problem.tracers):
            continue  # ShapeFit's, of another tracer
        check_choice("theory_error.cosmology", name, problem.exact.names)
        if not problem.exact.priors[name].span[0] <= settings.cosmology[name] <= problem.exact.priors[name].span[1]:
            raise InputError(f"theory_error.cosmology.{name}: {settings.cosmology[name]} is outside the prior")
    for name, given in problem.power_spectra.items():
        if f"{name}.{DAMPING}" in problem.exact.names:
            raise InputError(f"theory_error: {name} must have no varying {DAMPING}")
        if settings.file:
            read_stored(problem.analysis, name, given.data)
            continue
        source, fiducial = problem.analysis.tracers[name].calibration, problem.analysis.cosmology.fiducial
        if source and not settings.cosmology:
            declared = source.suite and problem.analysis.suites[source.suite].cosmology
            declared = declared or fiducial.replacing(source.synthetic.cosmology if source.synthetic else {})
            if declared.model_dump() != fiducial.model_dump():
                raise InputError(
                    f"tracers.{name}.calibration: its cosmology is not the fiducial one, and the difference would be "
                    "taken for theoretical error. Make it the fiducial, or give it as theory_error.cosmology"
                )
        cuts = profile_cuts(flatten(given.data, given.covariance), len(problem.exact.parts[name].nuisance))
        if not cuts.size:
            raise InputError(
                f"tracers.{name}.range: {given.data.poles.size} values are too few to calibrate theory_error"
            )
        if (k_fid := settings.k_fid_of(name)) and not cuts[0] <= k_fid <= cuts[-1]:
            raise InputError(f"theory_error.k_fid: {k_fid} must lie between {cuts[0]} and {cuts[-1]} for {name}")


def _check_nuisance(analysis: Analysis, problems: list[Problem]) -> None:
    """A prior by hand on a parameter that no spectrum depends on is a mistake."""
    free = {name: problem.exact.parts[name].nuisance for problem in problems for name in problem.tracers}
    given = [
        ("model", analysis.model.nuisance, list(free)),
        *((f"tracers.{name}", analysis.tracers[name].nuisance, [name]) for name in free),
    ]
    for section, rules, tracers in given:
        for key, rule in rules.items():
            if isinstance(rule, Prior) and key != DAMPING and not any(key in free[name] for name in tracers):
                raise InputError(f"{section}.nuisance.{key}: the model of these data does not depend on it")


def check_analysis(analysis: Analysis) -> list[Problem]:
    """Raise InputError for anything wrong with the settings or the files; else outline the fits. Not collective."""
    inputs = check_inputs(analysis)
    if not inputs and not (analysis.external and analysis.cosmology.vary):
        raise InputError("there is nothing to fit: give 'tracers', or 'external' data and parameters in cosmology.vary")
    problems = with_conversion(tracer_problems(analysis, inputs))
    _check_nuisance(analysis, problems)
    if analysis.theory_error and not any(problem.power_spectra for problem in problems):
        raise InputError("theory_error: it applies to power spectra, and no tracer has one")
    for problem in problems:
        if not problem.sampled:
            raise InputError("there is nothing to sample: give cosmology.vary a parameter")
        _check_calibration(problem)
        _check_grid(problem)
    for name in analysis.profile:
        check_choice("profile", name, [each for problem in problems for each in problem.sampled])
    return problems
