"""Posterior summaries."""

from collections.abc import Mapping

import numpy as np

from hpclss.core import Array, Record

_INTERVALS = {"interval_68": (0.15866, 0.84134), "interval_95": (0.025, 0.975)}


def summarise(samples: Mapping[str, Array], weights: Array, best: Mapping[str, float]) -> dict[str, Record]:
    """Return each parameter's moments, best fit and equal-tailed intervals. `weights` sum to 1.

    `projection` is (mean − best fit) / std: how far the volume of the other parameters has moved the posterior.
    """
    summary = {}
    for name, values in samples.items():
        mean = float(values[0] + weights @ (values - values[0]))
        std = float(np.sqrt(weights @ (values - mean) ** 2))
        summary[name] = {
            "mean": mean,
            "std": std,
            "best_fit": best[name],
            "projection": (mean - best[name]) / std if std else 0.0,
        }
        intervals = np.quantile(values, list(_INTERVALS.values()), weights=weights, method="inverted_cdf")
        summary[name] |= zip(_INTERVALS, intervals.tolist(), strict=True)
    return summary
