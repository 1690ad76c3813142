"""The grid stage: choose points, compute the exact model there, and reduce it to an emulator."""

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.base import nearest
from hpclss.core import Array
from hpclss.emulator import taylor
from hpclss.emulator.design import Design
from hpclss.emulator.regression import first_cloud, regression_design
from hpclss.errors import InputError
from hpclss.numerics.surface import Surface
from hpclss.stages.exact import ExactModel, exact_batches
from hpclss.stages.workspace import Workspace
from hpclss.store.keys import key_of

FIRST_DEGREE = 3
HIGHEST_DEGREE = 6


def first_design(analysis: Analysis) -> Design:
    """The design that the settings ask for. It does not depend on the data, so many fits can share it."""
    priors = analysis.cosmology.vary
    centre = np.array([getattr(analysis.cosmology.fiducial, name) for name in priors])
    for name in analysis.grid.steps:
        if name not in priors:
            raise InputError(f"grid.steps: '{name}' is not varied; {nearest(name, list(priors))}")
    if analysis.grid.design == "auto":
        return regression_design(first_cloud(centre, priors), list(priors), FIRST_DEGREE)
    if len(priors) > taylor.MOST_PARAMETERS:
        raise InputError(f"grid.design: a full grid is limited to {taylor.MOST_PARAMETERS} parameters; use 'auto'")
    steps = taylor.STEPS | analysis.grid.steps
    return taylor.taylor_design(centre, np.array([steps[name] for name in priors]))


def better_design(exact: ExactModel, cloud: Array, inaccurate: int) -> Design:
    """A design around the posterior samples `cloud`, of higher degree the more often it has proved `inaccurate`."""
    return regression_design(cloud, exact.names, min(FIRST_DEGREE + max(inaccurate - 1, 0), HIGHEST_DEGREE))


def emulator_key(exact: ExactModel, design: Design) -> str:
    return key_of(exact.key, design)


def build_emulator(exact: ExactModel, workspace: Workspace, design: Design) -> Surface:
    """The polynomial that stands in for `exact`'s vector. Collective."""
    batches = exact_batches(exact, workspace, design.points)
    return Surface(**workspace.compute("emulator", emulator_key(exact, design), lambda: vars(design.assemble(batches))))
