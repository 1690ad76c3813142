"""Which design a fit starts with, and which replaces it if that one fails its test."""

import numpy as np

from hpclss.config.fitting import GridSettings
from hpclss.core import Array
from hpclss.emulator import taylor
from hpclss.emulator.design import Design, by_kind, needs_class
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.regression import first_cloud, regression_design, widened
from hpclss.errors import InputError, check_choice

HIGHEST_DEGREE = 6


def _first_degree(exact: ExactModel) -> int:
    """Without CLASS runs to pay for, points are cheap."""
    return 3 if needs_class(exact.names).any() or len(exact.names) > 5 else 5


def first_design(exact: ExactModel, settings: GridSettings) -> Design:
    """The design that the settings ask for. It does not depend on the data, so many fits can share it."""
    for name in settings.steps:
        check_choice("grid.steps", name, taylor.STEPS)
    if settings.design != "full" or not exact.names:
        return regression_design(
            first_cloud(exact.centre, exact.priors, exact.chart), exact.names, _first_degree(exact), exact.chart
        )
    if len(exact.names) > taylor.MOST_PARAMETERS:
        raise InputError(f"grid.design: a full grid is limited to {taylor.MOST_PARAMETERS} parameters; use 'auto'")
    return taylor.taylor_design(exact.centre, by_kind(taylor.STEPS | settings.steps, exact.names))


def better_design(exact: ExactModel, cloud: Array, inaccurate: int) -> Design:
    """A design around the posterior samples `cloud`, of higher degree the more often one has proved `inaccurate`."""
    return regression_design(cloud, exact.names, min(_first_degree(exact) + inaccurate, HIGHEST_DEGREE), exact.chart)


def further_design(exact: ExactModel, design: Design, cloud: Array) -> Design:
    """The next design on the way to a posterior that `design` cannot reach.

    The samples `cloud` are pressed against its edge, so their spread says nothing. That of its own points is used.
    """
    return better_design(exact, widened(cloud, np.atleast_2d(np.cov(design.points.T)), exact.priors, exact.chart), 0)
