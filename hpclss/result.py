"""A finished fit: its samples, its summary, and what it fitted. It needs neither the inputs nor the emulator."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hpclss.cautions import UNTRUSTWORTHY, Caution
from hpclss.core import Array, Record, correlation_of
from hpclss.errors import InputError
from hpclss.names import identifiers, label
from hpclss.parameters import Prior, own_name, tracer_of
from hpclss.storage import file_hash, holds, read_record, write_atomically
from hpclss.theory.settings import SHAPEFIT_PRIORS
from hpclss.wording import CONSTANT

if TYPE_CHECKING:
    from getdist import MCSamples

FORMAT_VERSION = 1
POSTERIOR, SUMMARY, THEORY_ERROR = "posterior.h5", "summary.json", "theory_error.json"


def to_json(contents: Record) -> bytes:
    """Return one of our JSON files, which all state the version of their format."""
    return json.dumps(contents | {"format_version": FORMAT_VERSION}, indent=1).encode()


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What `hpclss.run` returns and `hpclss.load` reads. Parameters have their full names, such as `h` and `LRG.b1`.

    Attributes:
        summary: The contents of `summary.json`.
        posterior: The contents of `posterior.h5`, as nested dicts.
        posterior_file: That file's bytes.
        cautions: What a reader should know before trusting it.
        theory_errors: Each tracer's theoretical error, as `theory_error.json` has it.
        name: What figures and tables call it.
    """

    summary: Record
    posterior: Record
    posterior_file: bytes
    cautions: tuple[Caution, ...]
    theory_errors: Mapping[str, Record]
    name: str = "hpclss"

    def __repr__(self) -> str:
        means = (
            f"{name} = {self.parameters[name]['mean']:.4g} ± {self.parameters[name]['std']:.2g}" for name in self.main
        )
        return f"<Result: {', '.join(means)}; {len(self.cautions)} caution(s)>"

    @property
    def samples(self) -> dict[str, Array]:
        """Every parameter's samples, each of shape (samples,)."""
        return self.posterior["samples"]

    @property
    def weights(self) -> Array:
        """The weight of each sample. They sum to 1."""
        return self.posterior["weights"]

    @property
    def parameters(self) -> dict[str, Record]:
        """Every parameter's mean, standard deviation, best fit and intervals."""
        return self.summary["parameters"]

    @property
    def best_fit(self) -> dict[str, float]:
        """Every parameter's value at the maximum of likelihood × Gaussian priors."""
        return {name: figures["best_fit"] for name, figures in self.parameters.items()}

    @property
    def trusted(self) -> bool:
        """False if the model does not describe the data, or a prior's bound holds the best fit: exit status 3."""
        return not any(caution.kind in UNTRUSTWORTHY for caution in self.cautions)

    @property
    def effective_samples(self) -> float:
        """The number of effective samples. For ShapeFit it is the fewest of any of the fits, or of the conversion."""
        return min(fit["effective_samples"] for fit in (self.summary, self.summary["conversion"]) if fit)

    @cached_property
    def settings(self) -> Record:
        """The parameter file, with overrides and defaults filled in."""
        return json.loads(self.posterior["settings"])

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """The prior of each sampled or marginalised parameter. The other parameters are derived."""
        return {name: Prior(**prior) for name, prior in json.loads(self.posterior["priors"]).items()}

    @cached_property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The lower and upper bound of each uniform prior."""
        return {name: prior.uniform for name, prior in self.priors.items() if prior.uniform}

    @property
    def sampled(self) -> list[str]:
        """The parameters that are neither marginalised nor derived."""
        return list(self.posterior["run_means"])

    @cached_property
    def varying(self) -> list[str]:
        """The parameters whose samples are not constant."""
        return [name for name, figures in self.parameters.items() if figures["std"] > CONSTANT]

    @cached_property
    def main(self) -> list[str]:
        """The cosmological and ShapeFit parameters or, if there are none, all that were sampled."""
        shape = (*SHAPEFIT_PRIORS, "n")
        names = [name for name in self.varying if not tracer_of(name) or own_name(name) in shape]
        return names or self.sampled

    def effective_dof(self, of_conversion: bool = False) -> float:
        """Return the degrees of freedom that the χ² of the fit to the data, or of its conversion, should be near.

        A parameter with a normal prior takes less than a whole one: it gives back its posterior variance over its prior
        variance (Raveri & Hu 2019, arXiv:1806.04649).
        """
        widths = {name: prior.normal[1] for name, prior in self.priors.items() if prior.normal}
        if self.summary["conversion"]:  # which has the cosmology, and leaves the tracers' parameters to the first fit
            widths = {name: width for name, width in widths.items() if bool(tracer_of(name)) != of_conversion}
        figures = self.summary["conversion"] if of_conversion else self.summary
        return figures["dof"] + sum(min(self.parameters[name]["std"] / width, 1) ** 2 for name, width in widths.items())

    def correlation(self, names: Sequence[str]) -> Array:
        """Return the posterior's correlation matrix of `names`."""
        return correlation_of(np.atleast_2d(np.cov([self.samples[name] for name in names], aweights=self.weights)))

    def run_shifts(self) -> dict[str, Array]:
        """Return each independent run's mean less the mean of them all, in σ, by sampled parameter."""
        means = self.posterior["run_means"]
        return {name: (means[name] - means[name].mean()) / self.parameters[name]["std"] for name in means}

    @property
    def minus_log_posterior(self) -> Array:
        """−ln(likelihood × the Gaussian priors of the sampled parameters) at each sample."""
        values = -self.posterior["log_likelihood"]
        for name in self.sampled:
            if normal := self.priors[name].normal:
                values = values + ((self.samples[name] - normal[0]) / normal[1]) ** 2 / 2
        return values

    def to_getdist(self) -> "MCSamples":
        """Return the parameters that vary as GetDist's samples, with labels and bounds. `LRG.b1` becomes `LRG_b1`."""
        from getdist import MCSamples

        names = identifiers(self.varying)
        return MCSamples(
            samples=np.column_stack([self.samples[name] for name in self.varying]),
            weights=self.weights.copy(),
            loglikes=self.minus_log_posterior,
            names=[names[name] if name in self.priors else f"{names[name]}*" for name in self.varying],
            labels=[label(name) for name in self.varying],
            ranges={names[name]: bounds for name, bounds in self.bounds.items() if name in names},
            sampler="uncorrelated",
            label=self.name,
        )

    def predict(self, parameters: Mapping[str, float] | None = None, /, **named: float) -> dict[str, Array]:
        """Return each observable's exact model on its fitted bins, shape (multipoles, bins), in the data's units.

        Multipoles with ranges of their own all have the bins of any of them, and BAO parameters have one bin.

        The model has any window in it, but not the theoretical error's mean. Parameters that are not given, in the dict
        or by keyword, are at the best fit. Any cosmological parameter can be given, whether it varied or not, and
        `LRG_b1` stands for `LRG.b1`. For ShapeFit, one sets the compressed parameters to those of that cosmology.
        """
        from hpclss.prediction import predict

        if not isinstance(parameters, Mapping | None) or not all(isinstance(name, str) for name in parameters or ()):
            raise InputError(f"predict: takes a dict of parameters by name, or keywords, not {parameters!r:.60}")
        full_names = {identifier: name for name, identifier in identifiers(self.parameters).items()}
        changes = {full_names.get(name, name): value for name, value in {**(parameters or {}), **named}.items()}
        return predict(self.posterior, self.best_fit, changes)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the result for `hpclss.load`. The summary comes last, and so marks a whole result.

        Raises:
            InputError: If `folder` holds another result.
        """
        folder = Path(folder)
        if (folder / SUMMARY).exists() and not holds(folder / POSTERIOR, self.posterior_file):
            raise InputError(f"{folder}: holds another result; choose an empty folder")
        files = {POSTERIOR: self.posterior_file, SUMMARY: to_json(self.summary)}
        if self.theory_errors and not any(error["stored"] for error in self.theory_errors.values()):
            files = {THEORY_ERROR: to_json({"tracers": self.theory_errors})} | files
        for name, contents in files.items():
            if not holds(folder / name, contents):
                write_atomically(folder / name, contents)


def read_summary(folder: Path) -> Record:
    """Return the summary of a finished run, whatever its settings were."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        summary["parameters"] = dict(summary["parameters"])
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{folder}: holds no readable {SUMMARY}; is it the output of a finished run?") from None
    if summary.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{folder / SUMMARY}: its format is not version {FORMAT_VERSION}; is this hpclss too old?")
    return summary


def read_result(folder: Path, name: str | None = None) -> Result:
    """Return the result in `folder` as it was stored, called `name` or else after the folder."""
    summary, path = read_summary(folder), folder / POSTERIOR
    if not path.is_file() or file_hash(path) != summary.get("posterior_sha256"):
        raise InputError(f"{path}: is missing, or is not the posterior that the summary beside it describes")
    contents = path.read_bytes()
    posterior = read_record(contents)
    cautions = tuple(Caution(**caution) for caution in summary.get("cautions", ()))
    errors = json.loads(posterior.get("theory_errors", "{}"))
    return Result(summary, posterior, contents, cautions, errors, name or folder.resolve().name)
