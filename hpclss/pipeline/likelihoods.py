"""The data sets that the likelihood sees, and the likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass

from hpclss.config.fitting import TheoryErrorSettings
from hpclss.core import Array
from hpclss.inference.calibration import Calibration
from hpclss.likelihood.dataset import DataSet, apply_hartlap_percival, flatten
from hpclss.likelihood.gaussian import Likelihood
from hpclss.likelihood.theory_error import with_theory_error
from hpclss.numerics.surface import Surface, constant_surface
from hpclss.parameters import tracer_of
from hpclss.pipeline.problems import Problem


@dataclass(frozen=True, eq=False)
class TheoryError:
    """One tracer's theoretical error.

    Attributes:
        point: The varied parameters at which it was calibrated.
        curves: Each kind of envelope on the entries of the data; only those in use, if it was read from a file.
        self_calibrated: Whether there were no mocks, so that `point` followed the best fit.
    """

    k_fid: float
    amplitudes: Array
    curves: dict[str, Array]
    point: dict[str, float]
    on_fitted_data: bool
    self_calibrated: bool
    calibration: Calibration | None = None


def error_settings(problem: Problem) -> TheoryErrorSettings:
    assert problem.analysis.theory_error
    return problem.analysis.theory_error


def iterated_tracers(problem: Problem) -> list[str]:
    """The tracers whose calibration follows the best fit, because they have no mocks."""
    settings = problem.analysis.theory_error
    if not settings or settings.file or settings.envelope != "calibrated":
        return []
    return [name for name, given in problem.power_spectra.items() if not given.calibration]


def fitted_data(problem: Problem, errors: Mapping[str, TheoryError]) -> dict[str, DataSet]:
    """The data sets with the Hartlap and Percival factors, and after those the theoretical error."""
    datasets = {}
    for name, given in problem.tracers.items():
        inputs = sum(tracer_of(key) in ("", name) for key in problem.exact.names)
        parameters = inputs + len(problem.exact.parts[name].nuisance)
        datasets[name] = data = apply_hartlap_percival(
            flatten(given.data, given.covariance), given.covariance_mocks, parameters
        )
        if name in errors:
            settings = error_settings(problem)
            envelope = errors[name].curves[settings.envelope]
            mean = envelope * (settings.envelope == "calibrated")
            datasets[name] = with_theory_error(data, mean, envelope, settings.delta_k, settings.delta_ell)
        if name in errors and errors[name].self_calibrated:
            # The best fit absorbs some of the error, which shrinks the calibrated envelope, which lets it absorb more:
            # left alone, that ends as a sharp cut at the highest k. Perturbation theory's envelope cannot shrink.
            floor = errors[name].curves["envelope1"]
            datasets[name] = with_theory_error(datasets[name], 0 * floor, floor, settings.delta_k, settings.delta_ell)
    return datasets | dict(problem.gaussians)


def emulated_likelihood(
    problem: Problem, emulator: Surface, errors: Mapping[str, TheoryError], marginalise: bool | None = None
) -> Likelihood:
    """The likelihood. Whether it marginalises is the settings' choice unless given."""
    terms, model = problem.exact.split(emulator.coefficients), problem.analysis.model
    blocks = [
        problem.block(
            name,
            data,
            emulator.with_coefficients(terms[name]),
            model.marginalise if marginalise is None else marginalise,
        )
        for name, data in fitted_data(problem, errors).items()
    ]
    return Likelihood(blocks, problem.exact.priors, model.jeffreys)


def nuisance_likelihood(problem: Problem, datasets: Mapping[str, DataSet], terms: Mapping[str, Array]) -> Likelihood:
    """The likelihood of the nuisance parameters alone, given each part's terms at one cosmology."""
    model = problem.analysis.model
    blocks = [
        problem.block(name, data, constant_surface(terms[name]), model.marginalise) for name, data in datasets.items()
    ]
    return Likelihood(blocks, {}, model.jeffreys)
