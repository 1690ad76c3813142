"""From settings and inputs to what is fitted. Nothing here is costly."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.cosmology import CosmologyParameters
from hpclss.config.fitting import SHAPEFIT_PRIORS, GridSettings
from hpclss.cosmology import LinearTheory
from hpclss.emulator.choice import first_design
from hpclss.emulator.design import Design
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.parts import Part, Quantities, Spectrum
from hpclss.errors import InputError, error_context
from hpclss.likelihood.block import Block, marginalisable
from hpclss.likelihood.dataset import DataSet, of_quantities
from hpclss.numerics.surface import Surface
from hpclss.parameters import Prior, own_name
from hpclss.pipeline.declared import distance_cosmology
from hpclss.pipeline.external import read_external
from hpclss.pipeline.inputs import TracerInputs
from hpclss.theory.basis import REAL_SPACE, Sample
from hpclss.theory.model import DAMPING, box_bands, model_of
from hpclss.theory.priors import nuisance_rules
from hpclss.theory.shapefit import compress

DERIVED = "/derived"  # the name of a part without data; no tracer's name has a slash
DERIVED_NAMES = ("Omega_m", "sigma8")


@dataclass(frozen=True, eq=False)
class Problem:
    """One posterior. Full modelling has one; ShapeFit has one a tracer, and another for the conversion.

    Attributes:
        tracers: The inputs of the parts that are spectra.
        gaussians: The data of the parts that are quantities.
    """

    analysis: Analysis
    exact: ExactModel
    grid: GridSettings
    tracers: Mapping[str, TracerInputs] = field(default_factory=dict)
    gaussians: Mapping[str, DataSet] = field(default_factory=dict)

    @cached_property
    def design(self) -> Design:
        """The first design of its emulator."""
        return first_design(self.exact, self.grid)

    @property
    def power_spectra(self) -> dict[str, TracerInputs]:
        """The tracers to which theoretical error applies."""
        return {name: given for name, given in self.tracers.items() if given.data.observable != "xi"}

    @property
    def sampled(self) -> dict[str, Prior]:
        """The prior of each parameter that is not marginalised, by full name."""
        return dict(self.exact.priors) | {
            f"{name}.{key}": prior
            for name, part in self.exact.parts.items()
            for key, prior in part.nuisance.items()
            if key not in self.marginalised(name, self.analysis.model.marginalise)
        }

    def marginalised(self, name: str, marginalise: bool = True) -> tuple[str, ...]:
        """The nuisance parameters of the part `name` that are marginalised."""
        part = self.exact.parts[name]
        return marginalisable(part.monomials, part.nuisance) if marginalise else ()

    def block(self, name: str, data: DataSet, terms: Surface, marginalise: bool = True) -> Block:
        """The part `name` with `terms`: the emulator's, or constant ones."""
        part, linear = self.exact.parts[name], self.marginalised(name, marginalise)
        return Block(name, data, self.exact.names[: terms.inputs], terms, part.monomials, part.nuisance, linear)


def all_redshifts(analysis: Analysis) -> tuple[float, ...]:
    """One list for every fit of an analysis, so that they share their CLASS runs."""
    external = {z for part, _ in read_external(analysis).values() for _, z in part.entries if z is not None}
    return tuple(sorted(external | {tracer.z for tracer in analysis.tracers.values()})) or (0.0,)


def _spectrum(analysis: Analysis, name: str, given: TracerInputs) -> tuple[Spectrum, dict[str, Prior]]:
    """A tracer's part, and the prior of its damping scale if that varies."""
    tracer, settings, shapefit = analysis.tracers[name], analysis.model, analysis.method == "shapefit"
    data = given.data
    with error_context(f"tracers.{name}"):
        if shapefit and data.observable in REAL_SPACE:
            raise ValueError("ShapeFit needs data in redshift space")
        if given.window and tracer.mode_averaged:
            raise ValueError("'mode_averaged' is for a periodic box, and cannot go with a 'window'")
        rules = nuisance_rules(settings, Sample(data.observable, data.ells, tracer.nbar), tracer.nuisance)
        damping = rules.pop(DAMPING, 0.0)
        tied = {key: rule for key, rule in rules.items() if not isinstance(rule, Prior)}
        bands = given.window or box_bands(
            data.observable, data.ells, data.bins, data.scale if tracer.mode_averaged else None
        )
        model = model_of(settings, data.observable, data.ells, bands, tied)
        free = {
            key: rule
            for key, rule in rules.items()
            if isinstance(rule, Prior) and any(key in m for m in model.monomials)
        }
        linear = marginalisable(model.monomials, free) if settings.marginalise else ()
        for key, prior in (free | {DAMPING: damping}).items():
            if isinstance(prior, Prior) and prior.flat and key not in linear:
                raise ValueError(f"{key} is sampled, so needs a uniform or normal prior in 'nuisance', not a flat one")
        if len(free) >= data.poles.size:
            raise ValueError(f"range: {data.poles.size} values are too few for {len(free)} nuisance parameters")
    references = () if shapefit else (given.fiducial or analysis.cosmology.fiducial,)
    part = Spectrum(
        model,
        tracer.z,
        free,
        references,
        {DAMPING: damping} if isinstance(damping, float) else {},
        analysis.shapefit.loops if shapefit else None,
    )
    return part, {f"{name}.{DAMPING}": damping} if isinstance(damping, Prior) else {}


def _compressed_part(analysis: Analysis, name: str) -> Quantities:
    """What a cosmology predicts for a tracer's ShapeFit parameters. The tilt n, if fitted, is marginalised."""
    entries = tuple((key, analysis.tracers[name].z) for key in SHAPEFIT_PRIORS)
    return Quantities(entries, tuple(shapefit_cosmologies(analysis, name)[1:]), analysis.shapefit.dewiggle)


def cosmology_problem(
    analysis: Analysis, tracers: Mapping[str, TracerInputs], compressed: Mapping[str, DataSet]
) -> Problem:
    """The fit of `cosmology.vary` to the spectra of `tracers`, to `compressed` results, and to external information."""
    fiducial, priors = analysis.cosmology.fiducial, dict(analysis.cosmology.vary)
    parts: dict[str, Part] = {}
    for name, given in tracers.items():
        parts[name], damping = _spectrum(analysis, name, given)
        priors |= damping
    gaussians = {name: (_compressed_part(analysis, name), data) for name, data in compressed.items()}
    gaussians |= read_external(analysis)
    parts |= {name: part for name, (part, _) in gaussians.items()}
    parts[DERIVED] = Quantities(tuple((name, None) for name in DERIVED_NAMES))
    centre = np.array([getattr(fiducial, name, np.mean(prior.span)) for name, prior in priors.items()])
    exact = ExactModel(fiducial, priors, centre, parts, all_redshifts(analysis))
    return Problem(analysis, exact, analysis.grid, tracers, {name: data for name, (_, data) in gaussians.items()})


def _shapefit_problem(
    analysis: Analysis, name: str, given: TracerInputs, theories: list[LinearTheory] | None
) -> Problem:
    """One tracer's ShapeFit. `theories` are those of `shapefit_cosmologies`; without them, the centre is rough."""
    part, damping = _spectrum(analysis, name, given)
    shape = SHAPEFIT_PRIORS | analysis.shapefit.vary
    fiducial = {"n": 0.0} | (
        compress(theories[0], theories[1], theories[2], part.z, analysis.shapefit.dewiggle) if theories else {}
    )
    priors = {f"{name}.{key}": prior for key, prior in shape.items()} | damping
    centre = np.array([fiducial.get(own_name(key), np.mean(prior.span)) for key, prior in priors.items()])
    exact = ExactModel(shapefit_cosmologies(analysis, name)[-1], priors, centre, {name: part}, all_redshifts(analysis))
    return Problem(analysis, exact, analysis.grid if analysis.grid.design == "none" else GridSettings(), {name: given})


def shapefit_cosmologies(analysis: Analysis, name: str) -> list[CosmologyParameters]:
    """The fiducial cosmology, that of the tracer's distances, and the template's."""
    fiducial = analysis.cosmology.fiducial
    return [fiducial, distance_cosmology(analysis, analysis.tracers[name]), analysis.shapefit.template or fiducial]


def converts(analysis: Analysis) -> bool:
    """Whether ShapeFit's results become the data of a further fit."""
    return analysis.method == "shapefit" and bool(analysis.tracers and analysis.cosmology.vary)


def with_conversion(problems: list[Problem]) -> list[Problem]:
    """The problems of the tracers' own data, and after them any conversion, whose data are not known yet."""
    analysis, unknown = problems[0].analysis, of_quantities(np.zeros(0), np.zeros((0, 0)))
    if not converts(analysis):
        return problems
    return [*problems, cosmology_problem(analysis, {}, dict.fromkeys(analysis.tracers, unknown))]


def tracer_problems(
    analysis: Analysis,
    inputs: Mapping[str, TracerInputs],
    solve: Callable[[list[CosmologyParameters]], list[LinearTheory]] | None = None,
) -> list[Problem]:
    """The problems that fit the tracers' own data. Unless it can `solve` their cosmologies, ShapeFit's are rough."""
    if analysis.method == "full" or not inputs:
        return [cosmology_problem(analysis, inputs, {})]
    if analysis.external and not converts(analysis):
        raise InputError("external: with nothing in cosmology.vary, there is no conversion for it to enter")
    return [
        _shapefit_problem(analysis, name, given, solve(shapefit_cosmologies(analysis, name)) if solve else None)
        for name, given in inputs.items()
    ]
