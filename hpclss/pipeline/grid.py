"""The grid stage: compute the exact model at a design's points, and reduce it to an emulator."""

from hpclss.emulator.design import Design
from hpclss.emulator.exact import ExactModel
from hpclss.numerics.surface import Surface
from hpclss.pipeline.exact import exact_batches
from hpclss.pipeline.workspace import Workspace
from hpclss.store.keys import key_of


def emulator_key(exact: ExactModel, design: Design) -> str:
    return key_of(exact.identity, design)


def build_emulator(exact: ExactModel, workspace: Workspace, design: Design) -> Surface:
    """The polynomial that stands in for `exact`'s vector. Collective."""
    design = workspace.once(lambda: design)  # another kind of processor may round it differently
    batches = exact_batches(exact, workspace, design.points)
    return Surface(**workspace.compute("emulator", emulator_key(exact, design), lambda: vars(design.assemble(batches))))
