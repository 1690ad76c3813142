"""The model of a finished fit at any parameters, from what its posterior file says of the samples."""

import json
from collections.abc import Mapping
from dataclasses import fields
from math import isfinite
from numbers import Real

import numpy as np

from hpclss.core import Array, Measurement, Record
from hpclss.cosmology import LinearTheory, solve_once
from hpclss.cosmology.parameters import ALTERNATIVES, TABLE, CosmologyParameters
from hpclss.cosmology.parametrisation import parametrise, still_free
from hpclss.errors import InputError, check_choice, error_context
from hpclss.likelihood.block import sum_of_terms
from hpclss.observables import observable_of
from hpclss.observables.base import Observable, Theory, TracerSample
from hpclss.observables.nuisance import TracerParameters
from hpclss.observables.shapefit import with_template
from hpclss.parameters import Prior, full_name
from hpclss.theory.geometry import Bands
from hpclss.theory.settings import SHAPEFIT_PRIORS, ModelSettings
from hpclss.theory.shapefit import compress
from hpclss.theory.ties import evaluate


def sample_record(sample: TracerSample) -> Record:
    """Return what `posterior.h5` keeps of a sample, so that its model can be built again without the inputs."""
    described = {
        "parameters": sample.parameters.model_dump(),
        "z": sample.z,
        "nbar": sample.nbar,
        "fiducial": sample.fiducial.model_dump(),
        "model": sample.model.model_dump(),
        "mode_averaged": sample.mode_averaged,
        "combine": sample.combine,
        "box_size": sample.box_size,
    }
    return {
        "settings": json.dumps(described),
        "data": vars(sample.data),
        "window": sample.window and vars(sample.window),
    }


def _sample(name: str, record: Record) -> TracerSample:
    if "missing" in record:
        raise InputError(f"the model of {name} cannot be built again: {record['missing']}")
    settings = json.loads(record["settings"])
    data = {each.name: record["data"].get(each.name, each.default) for each in fields(Measurement)}
    data["ells"] = tuple(int(ell) for ell in data["ells"])
    return TracerSample(
        parameters=TracerParameters(**settings["parameters"]),
        z=settings["z"],
        nbar=settings["nbar"],
        data=Measurement(**data),
        fiducial=CosmologyParameters(**settings["fiducial"]),
        model=ModelSettings(**settings["model"]),
        window=Bands(**record["window"]) if record.get("window") else None,
        mode_averaged=settings["mode_averaged"],
        combine=settings["combine"],
        box_size=settings.get("box_size"),
    )


def _cosmology(settings: Record, best_fit: Mapping[str, float], changes: Mapping[str, float]) -> CosmologyParameters:
    """Return the best-fit cosmology with `changes`. The other coordinates of the fit stay where they are."""
    fit = parametrise(CosmologyParameters(**settings["fiducial"]), settings["vary"], settings.get("fixed", ()))
    best = fit.cosmology({name: best_fit[name] for name in settings["vary"]})
    held = still_free([name for name, _ in fit.coordinates if name in ALTERNATIVES], changes)
    return parametrise(best, changes, held).cosmology(changes) if changes else best


def _as_shapefit(observable: Observable, tracer: str, settings: Record) -> Observable:
    priors = SHAPEFIT_PRIORS | {name: Prior(**prior) for name, prior in settings["vary"].items()}
    return with_template(observable, tracer, priors, {}, recompute_loops=settings["loops"] == "exact")


def _model(observable: Observable, theory: Theory, changes: Mapping[str, float]) -> Array:
    """Return the model vector. The basis's parameters stay at `theory.inputs`, unless a scaled one `changes`."""
    values, ties = dict(theory.inputs), observable.ties
    if ties is None:
        return sum_of_terms(observable.monomials, values, observable.terms(theory).reshape(-1, observable.size))
    own = {name for monomial in ties.own_monomials for name in monomial}
    if changes.keys() & (observable.nuisance.keys() - own):
        scaled = values | observable.scales(theory)
        values |= {name: evaluate(rule, scaled) for name, rule in ties.rules.items() if name not in changes}
    return sum_of_terms(ties.own_monomials, values, observable.own_terms(theory).reshape(-1, observable.size))


def _compressed(
    samples: Mapping[str, TracerSample],
    cosmology: CosmologyParameters,
    template: CosmologyParameters,
    redshifts: tuple[float, ...],
    dewiggle: str,
) -> dict[str, float]:
    """Return the ShapeFit parameters that `cosmology` gives each tracer, by full name."""
    values: dict[str, float] = {}
    for name, sample in samples.items():
        theory, fiducial, reference = (solve_once(each, redshifts) for each in (cosmology, sample.fiducial, template))
        shape = compress(theory, fiducial, reference, sample.z, dewiggle) | {"n": 0.0}
        values |= {full_name(name, key): value for key, value in shape.items()}
    return values


def _number(name: str, value: object) -> float:
    number = value[()] if isinstance(value, np.ndarray) else value
    if not isinstance(number, Real) or not isfinite(number):
        raise InputError(f"predict: {name} must be one finite number, not {value!r:.60}")
    return float(number)


def predict(posterior: Record, best_fit: Mapping[str, float], changes: Mapping[str, float]) -> dict[str, Array]:
    """Return each observable's model, shape (multipoles, bins), at a posterior's `best_fit` with some `changes`.

    For ShapeFit, a change of cosmology sets each tracer's compressed parameters to those of the new cosmology.
    """
    settings = json.loads(posterior["settings"])
    is_shapefit = settings["method"] == "shapefit"
    samples = {name: _sample(name, tracer["sample"]) for name, tracer in posterior["tracers"].items()}
    observables = {name: observable_of(sample) for name, sample in samples.items()}
    if is_shapefit:
        observables = {name: _as_shapefit(each, name, settings["shapefit"]) for name, each in observables.items()}

    known = list(TABLE)
    for observable in observables.values():
        known += [*(each.name for each in observable.inputs), *observable.nuisance]
        known += observable.ties.rules if observable.ties else ()
    for name in changes:
        check_choice("predict", name, known)
    changes = {name: _number(name, value) for name, value in changes.items()}
    moved = {name: value for name, value in changes.items() if name in TABLE}
    with error_context("predict"):
        cosmology = _cosmology(settings["cosmology"], best_fit, moved)

    redshifts = tuple(sorted({epoch.z for sample in samples.values() for epoch in sample.epochs})) or (0.0,)
    references: dict[CosmologyParameters, LinearTheory] = {
        each: solve_once(each, redshifts) for observable in observables.values() for each in observable.references
    }
    values = {**best_fit, **changes}
    if is_shapefit:
        template = CosmologyParameters(**settings["shapefit"]["template"] or settings["cosmology"]["fiducial"])
        if moved:
            values |= _compressed(samples, cosmology, template, redshifts, settings["shapefit"]["dewiggle"]) | changes
        cosmology = template
    theory = Theory(solve_once(cosmology, redshifts), references, values)
    return {
        name: _model(each, theory, changes).reshape(samples[name].data.poles.shape)
        for name, each in observables.items()
    }
