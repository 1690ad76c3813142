"""How fits to many mocks compare with their truth."""

from collections.abc import Sequence

import numpy as np

from hpclss.core import Record
from hpclss.wording import CONSTANT


def _coverage_of(estimates: Sequence[Record], truth: float, quoted_error: float) -> Record:
    means = np.array([each["mean"] for each in estimates])
    scatter = means.std(ddof=1) / quoted_error
    figures = {
        "bias": (means.mean() - truth) / quoted_error,
        "bias_error": scatter / np.sqrt(len(estimates)),
        "scatter": scatter,
    }
    for level in ("68", "95"):
        intervals = [each[f"interval_{level}"] for each in estimates]
        figures[f"covered_{level}"] = np.mean([lower <= truth <= upper for lower, upper in intervals])
    return figures


def coverage(summaries: Sequence[Record]) -> dict[str, Record]:
    """Return how the fits with these `summaries` recover each parameter that has a fiducial value.

    That is the bias and the scatter of their means, in quoted errors, and how often their intervals hold the value.
    """
    by_parameter = {}
    for name, truth in summaries[0]["fiducial"].items():
        estimates = [summary["parameters"][name] for summary in summaries]
        quoted_error = np.sqrt(np.mean([each["std"] ** 2 for each in estimates]))
        if quoted_error > CONSTANT and len(estimates) > 1:
            by_parameter[name] = _coverage_of(estimates, truth, quoted_error)
    return by_parameter
