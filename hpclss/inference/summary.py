"""Posterior summaries."""

from collections.abc import Mapping

import numpy as np

from hpclss.core import Array


def summarise(samples: Mapping[str, Array], weights: Array, best: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """Each parameter's mean, standard deviation and best fit. `weights` sum to 1."""
    summary = {}
    for name, values in samples.items():
        mean = float(values[0] + weights @ (values - values[0]))
        summary[name] = {"mean": mean, "std": float(np.sqrt(weights @ (values - mean) ** 2)), "best_fit": best[name]}
    return summary
