"""What two suites on the sky must have in common for their cross-spectrum."""

from collections.abc import Mapping, Sequence

from hpclss.config.suites import Suite
from hpclss.pipeline.suites.surveys.base import Outline
from hpclss.pipeline.suites.surveys.catalogues import share_tables
from hpclss.pipeline.suites.surveys.cut_sky import placed_selection


def _redshifts(suite: Suite) -> Sequence[float]:
    return suite.survey.z_range if suite.survey else placed_selection(suite)[0].z[[0, -1]].tolist()


def check_cross(tracers: Mapping[str, Suite], outlines: Sequence[Outline]) -> None:
    """Refuse two `tracers` that cannot be measured against each other."""
    (first, second), (one, other) = tracers.values(), (outline.survey for outline in outlines)
    both = " and ".join(f"'{name}'" for name in tracers)
    compared = {
        "caps": (list(one.caps), list(other.caps)),
        "theta_cut": (one.theta_cut, other.theta_cut),
        "integral constraints": (one.constraint, other.constraint),
        "numbers of mocks": (len(outlines[0].mocks), len(outlines[1].mocks)),
    }
    for what, values in compared.items():
        if values[0] != values[1]:
            raise ValueError(f"{both} differ in their {what}: {values[0]} and {values[1]}")
    if first.cosmology != second.cosmology:
        raise ValueError(f"{both} differ in 'cosmology'")
    lower, upper = zip(_redshifts(first), _redshifts(second), strict=True)
    if max(lower) >= min(upper):
        raise ValueError(f"{both} have no redshifts in common")
    same_galaxies = bool(first.catalogues) and first.catalogues == second.catalogues
    if first.survey and second.survey:
        layouts = [[cap.galaxies for cap in survey.caps.values()] for survey in (first.survey, second.survey)]
        same_galaxies = share_tables(*layouts)
    if same_galaxies:
        raise ValueError(f"{both} read the same galaxies, whose shot noise would stay in their cross-spectrum")


def share_randoms(first: Suite, second: Suite) -> bool:
    """Say whether two tracers have the very same randoms. They may not have only some in common."""
    if not (first.survey and second.survey):
        return False
    surveys = first.survey, second.survey
    layouts = [[cap.randoms for cap in survey.caps.values()] for survey in surveys]
    if not share_tables(*layouts):
        return False
    if layouts[0] != layouts[1] or len({(each.z_range, each.fkp_power, each.own_randoms) for each in surveys}) > 1:
        raise ValueError(
            "its two suites have files of randoms in common, but read them differently, so that their shot noise "
            "would stay in the cross-spectrum. Give each its own files, or both the same 'randoms', 'z_range', "
            "'fkp_power' and 'own_randoms'"
        )
    return True
