"""How fits to many mocks compare with their truth."""

from collections.abc import Sequence

import numpy as np

from hpclss.core import Record
from hpclss.wording import CONSTANT


def coverage(summaries: Sequence[Record]) -> dict[str, Record]:
    """For each parameter with a fiducial value: bias and scatter in quoted errors, and how often intervals hold it."""
    found = {}
    for name, truth in summaries[0]["fiducial"].items():
        fits = [summary["parameters"][name] for summary in summaries]
        means, quoted = np.array([fit["mean"] for fit in fits]), np.sqrt(np.mean([fit["std"] ** 2 for fit in fits]))
        if quoted > CONSTANT and len(fits) > 1:
            scatter = means.std(ddof=1) / quoted
            found[name] = {
                "bias": (means.mean() - truth) / quoted,
                "bias_error": scatter / np.sqrt(len(fits)),
                "scatter": scatter,
            }
            for level in ("68", "95"):
                found[name][f"covered_{level}"] = np.mean(
                    [fit[f"interval_{level}"][0] <= truth <= fit[f"interval_{level}"][1] for fit in fits]
                )
    return found
