"""A finished run, as the report sees it."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from hpclss.config.fitting import SHAPEFIT_PRIORS
from hpclss.core import Array, Record
from hpclss.errors import InputError
from hpclss.inference.wording import CONSTANT
from hpclss.parameters import Prior, own_name, tracer_of
from hpclss.store.files import read_record
from hpclss.store.keys import file_hash


@dataclass(frozen=True, eq=False)
class Run:
    """The contents of `summary.json` and `posterior.h5`, and the name by which a reader knows them."""

    name: str
    summary: Record
    posterior: Record

    @property
    def parameters(self) -> dict[str, Record]:
        return self.summary["parameters"]

    @property
    def weights(self) -> Array:
        return self.posterior["weights"]

    @property
    def effective_samples(self) -> float:
        """The fewest of any fit, the conversion included."""
        return min(fit["effective_samples"] for fit in (self.summary, self.summary["conversion"]) if fit)

    @cached_property
    def settings(self) -> Record:
        return json.loads(self.posterior["settings"])

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """Those of the sampled and the marginalised parameters. The others are derived."""
        return {name: Prior(**prior) for name, prior in json.loads(self.posterior["priors"]).items()}

    @cached_property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """Those of the uniform priors."""
        return {name: prior.uniform for name, prior in self.priors.items() if prior.uniform}

    @property
    def sampled(self) -> list[str]:
        return list(self.posterior["run_means"])

    @cached_property
    def varying(self) -> list[str]:
        """All parameters but the derived ones that nothing sampled moves."""
        return [name for name, found in self.parameters.items() if found["std"] > CONSTANT]

    @cached_property
    def main(self) -> list[str]:
        """What the analysis is for: cosmology and ShapeFit's parameters or, with neither, whatever was sampled."""
        shape = (*SHAPEFIT_PRIORS, "n")
        names = [name for name in self.varying if not tracer_of(name) or own_name(name) in shape]
        return names or self.sampled

    def correlation(self, names: list[str]) -> Array:
        """The posterior's correlation matrix of `names`."""
        columns = [self.posterior["samples"][name] for name in names]
        return correlation_of(np.atleast_2d(np.cov(columns, aweights=self.weights)))

    def run_shifts(self) -> dict[str, Array]:
        """Each independent run's mean less the mean of them all, in standard deviations, by sampled parameter."""
        means = self.posterior["run_means"]
        return {name: (means[name] - means[name].mean()) / self.parameters[name]["std"] for name in means}


def correlation_of(covariance: Array) -> Array:
    return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))


def read_run(name: str, summary: Record, path: Path) -> Run:
    """The run of `summary`, whose posterior is the file `path`."""
    if not path.is_file() or file_hash(path) != summary.get("posterior_sha256"):
        raise InputError(f"{path}: is missing, or is not the posterior that the summary beside it describes")
    return Run(name, summary, read_record(path))
