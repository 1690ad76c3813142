"""Everything that can be refused before any costly work."""

from collections.abc import Mapping, Sequence

from hpclss.config.analysis import Analysis
from hpclss.errors import InputError, check_choice, error_context
from hpclss.parameters import Prior, full_name, own_name, tracer_of
from hpclss.pipeline.inputs.tracers import TracerInputs, check_inputs
from hpclss.pipeline.outputs import check_output_spares_inputs
from hpclss.pipeline.problems import tracer_problems, with_conversion
from hpclss.pipeline.review.declared import box_cosmology
from hpclss.problem import Problem
from hpclss.theory.model import DAMPING
from hpclss.theory_error.calibration import profile_cuts


def _check_grid(problem: Problem) -> None:
    exact, points = problem.exact, problem.first_training_set.points
    is_full = problem.grid.design == "full"
    with error_context("grid.steps" if is_full else "cosmology.vary"):
        extremes = dict.fromkeys([*points.argmin(axis=0), *points.argmax(axis=0)])
        for point in points[list(extremes)]:
            exact.cosmology.check(dict(zip(exact.names, point.tolist(), strict=True)))
        if is_full and exact.early_equation_of_state(points).max() >= 1 / 3:
            raise ValueError("the grid would reach w0 + wa ≥ 1/3, which CLASS rejects")


def _check_calibration_point(analysis: Analysis, problem: Problem) -> None:
    priors = problem.exact.priors
    for name, value in problem.calibration_point.items():
        if tracer_of(name) in analysis.tracers.keys() - problem.exact.observables.keys():
            continue  # ShapeFit's, of another tracer
        check_choice("theory_error.cosmology", name, priors)
        if not priors[name].span[0] <= value <= priors[name].span[1]:
            raise InputError(f"theory_error.cosmology.{name}: {value} is outside the prior")


def _check_mock_cosmology(analysis: Analysis, name: str) -> None:
    source, fiducial = analysis.observables[name].calibration, analysis.cosmology.fiducial
    if not source:
        return
    declared = box_cosmology(analysis, source) or fiducial.replacing(
        source.synthetic.cosmology if source.synthetic else {}
    )
    if declared.model_dump() != fiducial.model_dump():
        raise InputError(
            f"{analysis.observables[name].key}.calibration: its cosmology is not the fiducial one, and the "
            "difference would be taken for theoretical error. Make it the fiducial, or give it as "
            "theory_error.cosmology"
        )


def _check_recipes(analysis: Analysis, problem: Problem) -> None:
    if problem.theory_errors:
        _check_calibration_point(analysis, problem)
    for name, recipe in problem.theory_errors.items():
        if name in problem.inferred:
            continue
        observable = analysis.observables[name]
        if full_name(observable.tracer, DAMPING) in problem.exact.names:
            raise InputError(f"theory_error: {name} must have no varying {DAMPING}")
        if recipe.stored:
            continue
        if not problem.calibration_point:
            _check_mock_cosmology(analysis, name)
        is_joint = recipe.sides is not None or any(name in names for names in problem.calibrated_together())
        if recipe.follows_best_fit and is_joint:
            raise InputError(
                f"{observable.key}: a bispectrum, or spectra that share parameters, cannot calibrate their own "
                "theoretical error. Give each a 'calibration', or set theory_error.envelope to 'inferred'"
            )
        if recipe.follows:
            continue
        data = problem.data_of(name)
        cuts = profile_cuts(data, len(problem.nuisance([name])))
        if not cuts.size:
            raise InputError(f"{observable.key}.range: {len(data.values)} values are too few to calibrate theory_error")
        if recipe.k_fid and not cuts[0] <= recipe.k_fid <= cuts[-1]:
            raise InputError(f"theory_error.k_fid: {recipe.k_fid} must lie between {cuts[0]} and {cuts[-1]} for {name}")


def _check_theory_error(analysis: Analysis, problems: Sequence[Problem]) -> None:
    if not (settings := analysis.theory_error):
        return
    with_errors = [name for problem in problems for name in problem.theory_errors]
    if not with_errors:
        raise InputError(
            "theory_error: a calibration applies to power spectra, and no tracer has one; give 'envelope: inferred'"
        )
    for name in settings.k_fid if isinstance(settings.k_fid, dict) else ():
        check_choice("theory_error.k_fid", name, analysis.observables)
        if name not in with_errors:
            raise InputError(f"theory_error.k_fid: {name} is a correlation function or BAO, so has no calibration")
    for problem in problems:
        _check_recipes(analysis, problem)


def _check_nuisance(analysis: Analysis, problems: Sequence[Problem]) -> None:
    free = {name for problem in problems for name in problem.nuisance(list(problem.exact.observables))}
    observables = [observable for problem in problems for observable in problem.exact.observables.values()]
    free |= {name for observable in observables if observable.ties for name in observable.ties.rules}
    by_hand = [("model", analysis.model.nuisance, list(analysis.tracers))]
    by_hand += [(f"tracers.{name}", tracer.nuisance, [name]) for name, tracer in analysis.tracers.items()]
    for section, rules, tracers in by_hand:
        for key, rule in rules.items():
            if isinstance(rule, Prior) and key != DAMPING and not any(full_name(name, key) in free for name in tracers):
                raise InputError(f"{section}.nuisance.{key}: the model of these data does not depend on it")

    for problem in problems:
        for name, prior in problem.sampled.items():
            if prior.flat:
                raise InputError(
                    f"tracers.{tracer_of(name)}: {own_name(name)} is sampled, so needs a uniform or normal prior in "
                    "'nuisance', not a flat one"
                )
        for names in problem.blocks():
            size, count = sum(len(problem.data_of(name).values) for name in names), len(problem.nuisance(names))
            if count >= size:
                raise InputError(
                    f"tracers.{names[0]}: range: {size} values are too few for {count} nuisance parameters"
                )


def check_problems(analysis: Analysis, inputs: Mapping[str, TracerInputs]) -> list[Problem]:
    """Refuse settings that cannot work with these `inputs`, and return an outline of the fits."""
    if not inputs and not (analysis.external and analysis.cosmology.vary):
        raise InputError("there is nothing to fit: give 'tracers', or 'external' data and parameters in cosmology.vary")
    problems = with_conversion(analysis, tracer_problems(analysis, inputs))
    _check_nuisance(analysis, problems)
    _check_theory_error(analysis, problems)
    for problem in problems:
        if not problem.sampled:
            raise InputError("there is nothing to sample: give cosmology.vary a parameter")
        _check_grid(problem)
    for name in analysis.profile:
        check_choice("profile", name, [each for problem in problems for each in problem.sampled])
    check_output_spares_inputs(analysis)
    return problems


def check_analysis(analysis: Analysis) -> list[Problem]:
    """Raise an InputError for anything wrong with the settings or the files, or else return an outline of the fits."""
    return check_problems(analysis, check_inputs(analysis))
