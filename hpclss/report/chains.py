"""The posterior in GetDist's text format, which anesthetic reads too."""

import io

import numpy as np

from hpclss.names import identifiers, label
from hpclss.result import Result

ROOT = "posterior"


def chain_files(run: Result) -> dict[str, bytes]:
    """Return the files of the samples, of their names and labels, and of their priors' bounds, by file name."""
    samples = run.posterior["samples"]
    names = identifiers(run.varying)
    table = io.BytesIO()
    np.savetxt(table, np.column_stack([run.weights, run.minus_log_posterior, *map(samples.get, run.varying)]), "%.9g")
    labels = [f"{names[name]}{'' if name in run.priors else '*'}\t{label(name)}\n" for name in run.varying]
    bounds = ["{} {!r} {!r}\n".format(names[name], *run.bounds[name]) for name in run.varying if name in run.bounds]
    return {
        f"{ROOT}.txt": table.getvalue(),
        f"{ROOT}.paramnames": "".join(labels).encode(),
        f"{ROOT}.ranges": "".join(bounds).encode(),
    }
