"""Theoretical error whose size is fitted with everything else, so that it needs no mocks.

The covariance is C_data + Σ λ² C[E] + the parts of known size. Each observable supplies its own shapes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from hpclss.core import Array, Record
from hpclss.data import DataVector
from hpclss.emulator.anchors import Anchors
from hpclss.emulator.evaluation import theory_at
from hpclss.observables.base import Theory
from hpclss.parameters import full_name
from hpclss.problem import Problem
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Task
from hpclss.theory_error.calibration import best_nuisance

_LEVELS = {"median": 0.5, "interval_68": (0.15866, 0.84134), "interval_95": (0.025, 0.975)}


@dataclass(frozen=True, eq=False)
class InferredError:
    """One observable's theoretical error.

    Attributes:
        known: The covariance of each part whose size is known, on the entries of the data.
        scaled: That of each other part at λ = 1, by the full name of its parameter log10 λ.
        point: The varied parameters at which those were worked out.
        posterior: The median and the intervals of each λ, under the same names, once there are samples.
    """

    known: dict[str, Array]
    scaled: dict[str, Array]
    point: dict[str, float]
    posterior: dict[str, Record] = field(default_factory=dict)

    def given_samples(self, samples: Mapping[str, Array], weights: Array) -> "InferredError":
        """Return it with the posterior of its sizes."""
        quantiles = partial(np.quantile, weights=weights, method="inverted_cdf")
        posterior = {
            name: {label: quantiles(10 ** samples[name], levels).tolist() for label, levels in _LEVELS.items()}
            for name in self.scaled
        }
        return replace(self, posterior=posterior)

    @property
    def curves(self) -> dict[str, Array]:
        """The standard deviation of each part at the posterior's median, and under "inferred" that of their sum."""
        variances = {name: np.diag(covariance) for name, covariance in self.known.items()}
        for name, covariance in self.scaled.items():
            variances[size_name(name)] = self.posterior[name]["median"] ** 2 * np.diag(covariance)
        return {name: np.sqrt(each) for name, each in {"inferred": sum(variances.values()), **variances}.items()}

    def envelopes(self, kind: str) -> dict[str, Array]:
        """Return the size of all that enters the covariance."""
        return {kind: self.curves[kind]}


def size_name(parameter: str) -> str:
    """Return `lambda4` of `LRG.log_lambda4`."""
    return parameter.rpartition(".log_")[2]


def with_inferred(vector: DataVector, errors: Mapping[str, InferredError]) -> DataVector:
    """Return `vector` with the covariances of those `errors` that belong to its observables."""
    covariance, scaled = vector.covariance.copy(), dict(vector.scaled)
    for name in (name for name in vector.names if name in errors):
        entries = np.ix_(vector.observable == name, vector.observable == name)
        covariance[entries] += sum(errors[name].known.values())
        for size, part in errors[name].scaled.items():
            scaled[size] = np.zeros_like(covariance)
            scaled[size][entries] = part
    return replace(vector, covariance=covariance, scaled=scaled)


def _error(problem: Problem, name: str, covariances: Mapping[str, Array], point: Mapping[str, float]) -> InferredError:
    sizes, on_fitted = problem.exact.observables[name].error_sizes, partial(problem.exact.on_fitted, name)
    covariances = {part: on_fitted(on_fitted(covariance).T) for part, covariance in covariances.items()}
    return InferredError(
        known={part: covariance for part, covariance in covariances.items() if part not in sizes},
        scaled={full_name(name, size): covariances[size] for size in sizes},
        point=dict(point),
    )


def _errors_of_block(problem: Problem, names: Sequence[str], theory: Theory) -> Record:
    """Return the inferred errors of the observables `names`, at the nuisance parameters that fit best with them."""
    observables = problem.exact.observables
    terms = {name: problem.exact.fitted_terms(name, theory) for name in names}
    statistical = [vector for vector in problem.corrected_data() if vector.names[0] in names]
    recipes = {name: problem.theory_errors[name] for name in names if name in problem.inferred}
    errors: dict[str, InferredError] = {}
    for _ in range(2):  # the first fit has no error yet, and gives only its rough shape
        (block,) = problem.constant_blocks([with_inferred(vector, errors) for vector in statistical], terms)
        values, _ = best_nuisance(block)
        for name, recipe in recipes.items():
            covariances = observables[name].error_covariances(theory, values, recipe.delta_k, recipe.delta_ell)
            errors[name] = _error(problem, name, covariances, theory.inputs)
    return {name: vars(error) for name, error in errors.items()}


def inference_keys(problem: Problem, point: Array) -> dict[tuple[str, ...], str]:
    """Return the key of the errors' shapes at `point`, for each block that has an inferred one."""
    blocks = [names for names in problem.blocks() if set(names) & set(problem.inferred)]
    common = key_of(problem.exact.identity, point) if blocks else None
    return {
        names: key_of(
            common,
            problem.nuisance(names),
            [problem.theory_errors.get(name) for name in names],
            [vector for vector in problem.corrected_data() if set(names) & set(vector.names)],
        )
        for names in blocks
    }


def inferred_errors(
    problem: Problem, runner: Runner, point: Array, anchors: Anchors | None = None
) -> dict[str, InferredError]:
    """Return the error of each observable whose recipe is to infer it, with its shapes worked out at `point`.

    Any `anchors` give the linear theory there, in place of a CLASS run.
    """
    if not (keys := inference_keys(problem, point)):
        return {}
    theory, marginalised = theory_at(problem.exact, runner, point, anchors), replace(problem, marginalise=True)
    tasks = [
        Task(key, f"theoretical error of {', '.join(names)}", partial(_errors_of_block, marginalised, names, theory))
        for names, key in keys.items()
    ]
    records = runner.map("calibrate", tasks)
    return {name: InferredError(**error) for record in records for name, error in record.items()}
