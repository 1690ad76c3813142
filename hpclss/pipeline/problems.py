"""From settings and inputs to what is fitted. Nothing here is costly."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.tracers import observables_of
from hpclss.core import Array, Record
from hpclss.cosmology import LinearTheory
from hpclss.cosmology.derived import FROM_SPECTRUM
from hpclss.cosmology.parameters import TABLE, CosmologyParameters
from hpclss.cosmology.parametrisation import parametrise
from hpclss.data import DataVector, join, of_measurement, of_quantities
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.settings import GridSettings
from hpclss.errors import InputError, check_choice, error_context
from hpclss.formats.files import reading
from hpclss.observables import observable_of
from hpclss.observables.base import Observable, TracerSample
from hpclss.observables.compressed import quantities
from hpclss.observables.nuisance import TracerParameters
from hpclss.observables.shapefit import with_template
from hpclss.parameters import Parameter
from hpclss.pipeline.inputs.external import read_external
from hpclss.pipeline.inputs.tracers import TracerInputs
from hpclss.pipeline.review.declared import distance_cosmology
from hpclss.problem import DERIVED, ErrorRecipe, Problem
from hpclss.theory.basis import REAL_SPACE, Sample
from hpclss.theory.model import resummation_of
from hpclss.theory.priors import with_named_priors
from hpclss.theory.settings import SHAPEFIT_PRIORS
from hpclss.theory.shapefit import compress
from hpclss.theory_error.stored import from_record

Solver = Callable[[Sequence[CosmologyParameters]], Mapping[CosmologyParameters, LinearTheory]]
_ALWAYS_REPORTED = ("Omega_m", "sigma8")


def all_redshifts(analysis: Analysis) -> tuple[float, ...]:
    """Return one list for every fit of an analysis, so that they share their CLASS runs."""
    external = {z for observable, _ in read_external(analysis).values() for _, z in observable.entries if z is not None}
    return tuple(sorted(external | analysis.redshifts)) or (0.0,)


def _sample_of(analysis: Analysis, tracer: str, inputs: Mapping[str, TracerInputs]) -> Sample:
    """Return what a tracer's priors depend on, from all its observables together."""
    settings = analysis.tracers[tracer]
    ells: set[int] = set()
    statistics = set()
    shot_noise = 0.0
    for observable in observables_of(tracer, settings):
        data = inputs[observable.name].data
        statistics.add(data.observable)
        shot_noise = max(shot_noise, data.shot_noise)
        if observable.combine:
            ells.update((2 * np.flatnonzero(np.any(observable.combine, axis=0))).tolist())
        elif data.observable not in ("bispectrum", "bao"):
            ells.update(data.ells)
    clustering = statistics - {"bao"}
    if len(clustering) > 1 and clustering & set(REAL_SPACE):
        raise InputError(
            f"tracers.{tracer}.observables: the counterterms of {' and '.join(sorted(clustering))} differ. Give each "
            "real-space spectrum a tracer of its own, and 'share' their biases"
        )
    statistic = clustering.pop() if len(clustering) == 1 and clustering <= {"xi", *REAL_SPACE} else "multipoles"
    return Sample(statistic, tuple(sorted(ells)) or (0, 2), settings.nbar, shot_noise, "bispectrum" in statistics)


def _parameters_of(analysis: Analysis, tracer: str, inputs: Mapping[str, TracerInputs]) -> TracerParameters:
    settings = analysis.tracers[tracer]
    sample = _sample_of(analysis, tracer, inputs)
    cross = tuple(_parameters_of(analysis, other, inputs) for other in settings.cross or ())
    noises = [1 / each.sample.nbar if each.sample.nbar else each.sample.shot_noise for each in cross]
    if cross and not sample.nbar and all(noises):
        sample = replace(sample, nbar=2 / sum(noises))  # which scales the priors on its stochastic terms
    first = inputs[observables_of(tracer, settings)[0].name]
    return TracerParameters(
        tracer=tracer,
        z=settings.z,
        fiducial=None if sample.observable in REAL_SPACE else first.fiducial or analysis.cosmology.fiducial,
        sample=sample,
        nuisance=settings.nuisance,
        shared=tuple((_parameters_of(analysis, other, inputs), names) for other, names in settings.share.items()),
        cross=cross,
    )


def tracer_sample(analysis: Analysis, name: str, all_inputs: Mapping[str, TracerInputs]) -> TracerSample:
    """Return all that the model of the observable `name` depends on, given the inputs of those that it refers to."""
    observable, inputs = analysis.observables[name], all_inputs[name]
    return TracerSample(
        parameters=_parameters_of(analysis, observable.tracer, all_inputs),
        z=observable.z,
        nbar=observable.nbar,
        data=inputs.data,
        fiducial=inputs.fiducial or analysis.cosmology.fiducial,
        model=with_named_priors(analysis.model),
        window=inputs.window,
        mode_averaged=bool(observable.mode_averaged),
        box_size=inputs.box_size,
        combine=observable.combine,
    )


def _data_vector(name: str, inputs: TracerInputs) -> DataVector:
    return of_measurement(name, inputs.data, inputs.covariance, inputs.covariance_mocks, inputs.fitted)


def joint_vectors(tracers: Mapping[str, TracerInputs]) -> list[DataVector]:
    """Return the data of each set of observables that share a covariance."""
    vectors: list[DataVector] = []
    for name, inputs in tracers.items():
        if any(name in vector.names for vector in vectors):
            continue
        names = [other for other in tracers if other == name or other in inputs.cross_covariances]
        blocks = [
            [tracers[row].cross_covariances.get(column, tracers[row].covariance) for column in names] for row in names
        ]
        separate = [replace(_data_vector(each, tracers[each]), mocks=None) for each in names]
        vectors.append(replace(join(separate), covariance=np.block(blocks), mocks=inputs.covariance_mocks))
    return vectors


def _stored_error(analysis: Analysis, data: DataVector, conditions: Record, sides: Array | None) -> Record | None:
    """Return the calibration in `theory_error.file` of the observable of `data`, if it holds for them.

    It is None if that run inferred the error, and otherwise empty for a correlation function.
    """
    settings, (name,) = analysis.theory_error, data.names
    assert settings and settings.file
    with reading(settings.file):
        if settings.envelope not in (None, "calibrated") or settings.k_fid or settings.cosmology:
            raise ValueError("a stored calibration leaves no 'envelope', 'k_fid' or 'cosmology' to choose")
        try:
            tracers = json.loads(settings.file.read_bytes())["tracers"]
            if tracers.get(name, {}).get("envelope") == "inferred":
                return None
            if conditions["observable"] == "xi":
                return {}
            check_choice("tracer", name, tracers)
            for key, value in conditions.items():
                if tracers[name][key] != value:
                    raise ValueError(f"{name} was calibrated with {key} = {tracers[name][key]}, not {value}")
            from_record(tracers[name], data, sides)
        except (AttributeError, KeyError, TypeError, json.JSONDecodeError):
            raise ValueError("this is not a theory_error.json from hpclss") from None
    return tracers[name]


def _followed(analysis: Analysis, name: str, recipes: Mapping[str, ErrorRecipe]) -> str | None:
    """Return the multipoles beside the combination `name` whose error is calibrated, if its own is too."""
    tracer = analysis.observables[name].tracer
    calibrated = {
        each.name: recipes[each.name].conditions["observable"]
        for each in observables_of(tracer, analysis.tracers[tracer])
        if each.name in recipes and recipes[each.name].envelope != "inferred" and not recipes[each.name].stored
    }
    if calibrated.get(name) != "combination":
        return None
    return next((other for other, statistic in calibrated.items() if statistic == "multipoles"), None)


def _error_recipes(
    analysis: Analysis, exact: ExactModel, tracers: Mapping[str, TracerInputs]
) -> dict[str, ErrorRecipe]:
    settings, recipes = analysis.theory_error, {}
    for name, inputs in tracers.items():
        if not settings or not exact.observables[name].error_sizes:
            continue
        assert inputs.calibration_covariance is not None
        conditions: Record = {
            "z": analysis.observables[name].z,
            "observable": inputs.data.observable,
            "basis": analysis.model.basis,
            "resummation": resummation_of(analysis.model),
        }
        if combine := analysis.observables[name].combine:
            conditions["combine"] = [list(row) for row in combine]
        sides = inputs.fitted_sides
        envelope, stored = settings.envelope_of(has_mocks=inputs.calibration is not None), None
        if settings.file and (stored := _stored_error(analysis, _data_vector(name, inputs), conditions, sides)) is None:
            envelope = "inferred"
        if envelope != "inferred" and inputs.data.observable == "xi":
            continue
        recipes[name] = ErrorRecipe(
            envelope=envelope,
            k_fid=settings.k_fid_of(name) if sides is None or isinstance(settings.k_fid, dict) else None,
            delta_k=settings.delta_k,
            delta_ell=settings.delta_ell,
            mock_mean=inputs.fitted_values(inputs.calibration) if inputs.calibration else None,
            covariance_of_mean=inputs.calibration_covariance,
            mocks_include_data=inputs.calibration_overlap,
            conditions=conditions | {"k_max": float(inputs.data.bins.max())},
            stored=stored,
            sides=sides,
        )
    return {name: replace(recipe, follows=_followed(analysis, name, recipes)) for name, recipe in recipes.items()}


def _problem(
    analysis: Analysis, exact: ExactModel, tracers: Mapping[str, TracerInputs], others: Sequence[DataVector] = ()
) -> Problem:
    fitted = {name: np.flatnonzero(inputs.fitted) for name, inputs in tracers.items() if inputs.fitted is not None}
    return Problem(
        exact=replace(exact, fitted=fitted),
        data=(*joint_vectors(tracers), *others),
        grid=analysis.grid,
        marginalise=analysis.model.marginalise,
        jeffreys=analysis.model.jeffreys,
        theory_errors=_error_recipes(analysis, exact, tracers),
        calibration_point=analysis.theory_error.cosmology if analysis.theory_error else {},
    )


def cosmology_problem(
    analysis: Analysis, tracers: Mapping[str, TracerInputs], compressed: Mapping[str, DataVector]
) -> Problem:
    """Return the fit of `cosmology.vary` to the spectra of `tracers`, to `compressed` results, and to external data."""
    observables: dict[str, Observable] = {}
    for name in tracers:
        sample = tracer_sample(analysis, name, tracers)
        with error_context(analysis.observables[name].key):
            observables[name] = observable_of(sample)
    for name in compressed:
        entries = [(key, analysis.tracers[name].z) for key in SHAPEFIT_PRIORS]
        observables[name] = quantities(entries, shapefit_cosmologies(analysis, name)[1:], analysis.shapefit.dewiggle)
    external = read_external(analysis)
    observables |= {name: observable for name, (observable, _) in external.items()}

    cosmology, priors = analysis.cosmology.parametrisation, analysis.cosmology.vary
    derived = [name for name in (*_ALWAYS_REPORTED, *cosmology.displaced) if name not in priors]
    has_amplitude = any(name in FROM_SPECTRUM for name in (*priors, *cosmology.displaced))
    if not has_amplitude and not any(observable.needs_spectrum for observable in observables.values()):
        derived.remove("sigma8")  # nothing measures it, and without it CLASS needs no perturbations
    observables[DERIVED] = quantities([(name, None) for name in derived])
    fiducial = cosmology.values({})
    varied = tuple(Parameter(name, prior, fiducial[name], TABLE[name].traits) for name, prior in priors.items())
    exact = ExactModel(cosmology, varied, observables, all_redshifts(analysis))
    return _problem(analysis, exact, tracers, [*compressed.values(), *(data for _, data in external.values())])


def shapefit_cosmologies(analysis: Analysis, name: str) -> tuple[CosmologyParameters, ...]:
    """Return the fiducial cosmology, that of the tracer's distances, and the template's."""
    fiducial = analysis.cosmology.fiducial
    return fiducial, distance_cosmology(analysis, analysis.observables[name]), analysis.shapefit.template or fiducial


def _shapefit_problem(analysis: Analysis, name: str, inputs: TracerInputs, solve: Solver | None) -> Problem:
    settings, cosmologies = analysis.shapefit, shapefit_cosmologies(analysis, name)
    fiducial = {"n": 0.0}
    if solve:
        theories = solve(cosmologies)
        truth, distances, template = (theories[cosmology] for cosmology in cosmologies)
        fiducial |= compress(truth, distances, template, analysis.tracers[name].z, settings.dewiggle)
    with error_context(f"tracers.{name}"):
        clustering = observable_of(tracer_sample(analysis, name, {name: inputs}))
        priors = SHAPEFIT_PRIORS | settings.vary
        observable = with_template(clustering, name, priors, fiducial, recompute_loops=settings.loops == "exact")
    exact = ExactModel(parametrise(cosmologies[-1], ()), (), {name: observable}, all_redshifts(analysis))
    problem = _problem(analysis, exact, {name: inputs})
    return problem if analysis.grid.design == "none" else replace(problem, grid=GridSettings())


def converts(analysis: Analysis) -> bool:
    """Return whether ShapeFit's results become the data of a further fit."""
    return analysis.method == "shapefit" and bool(analysis.tracers and analysis.cosmology.vary)


def with_conversion(analysis: Analysis, problems: list[Problem]) -> list[Problem]:
    """Return the `problems` of the tracers' own data, and after them any conversion, with stand-ins for its data."""
    if not converts(analysis):
        return problems
    size = len(SHAPEFIT_PRIORS)
    unknown = {name: of_quantities(name, np.zeros(size), np.eye(size)) for name in analysis.tracers}
    return [*problems, cosmology_problem(analysis, {}, unknown)]


def tracer_problems(
    analysis: Analysis, inputs: Mapping[str, TracerInputs], solve: Solver | None = None
) -> list[Problem]:
    """Return the problems that fit the tracers' own data. Unless it can `solve` cosmologies, ShapeFit's are rough."""
    if analysis.method == "full" or not inputs:
        return [cosmology_problem(analysis, inputs, {})]
    for name, tracer in analysis.tracers.items():
        if tracer.observables or tracer.share or tracer.cross or inputs[name].cross_covariances:
            raise InputError(
                f"tracers.{name}: ShapeFit compresses one spectrum at a time; a joint fit needs 'method: full'"
            )
    if analysis.external and not converts(analysis):
        raise InputError("external: with nothing in cosmology.vary, there is no conversion for it to enter")
    return [_shapefit_problem(analysis, name, each, solve) for name, each in inputs.items()]
