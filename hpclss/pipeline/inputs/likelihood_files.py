"""What lsstypes' likelihood files say of themselves, matched with the settings that use them."""

from functools import lru_cache
from pathlib import Path

from hpclss.config.analysis import Analysis
from hpclss.config.tracers import TracerObservable
from hpclss.cosmology.boltzmann import solve
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import error_context
from hpclss.formats.files import head_of, is_hdf5, reading
from hpclss.formats.spectra import lsstypes
from hpclss.pipeline.review.declared import distance_cosmology
from hpclss.theory.quantities import acoustic_scales

_SAME_DISTANCE = 1e-3


def is_lsstypes(origin: object) -> bool:
    """Say whether a source of data is an HDF5 file."""
    if not isinstance(origin, Path):
        return False
    with reading(origin):
        return is_hdf5(head_of(origin))


@lru_cache(maxsize=32)
def _fiducial_scales(fiducial: CosmologyParameters, z: float) -> dict[str, float]:
    theory = solve(fiducial, [z], spectra=False)
    return acoustic_scales(theory, theory, z)


def check_fiducial(path: Path, fiducial: CosmologyParameters) -> None:
    """Refuse a `fiducial` whose distances over r_d are not those to which a file says that its BAO are relative."""
    with reading(path):
        for (name, z), value in lsstypes.fiducial_distances(path).items():
            ours = _fiducial_scales(fiducial, z)[name]
            if abs(ours / value - 1) > _SAME_DISTANCE:
                raise ValueError(
                    f"its BAO are relative to {name} = {value:.5g} at z = {z:.4g}, but the fiducial cosmology has "
                    f"{ours:.5g}. Set 'fiducial' to that of the file, which for DESI is AbacusSummit's c000"
                )


def _check_templates(observable: TracerObservable) -> None:
    """Refuse a window with templates unless the covariance, in which they are marginalised, is its own file's."""
    path = observable.window.matrix if observable.window else None
    if path == observable.covariance.origin or not is_lsstypes(path):
        return
    assert isinstance(path, Path)
    with reading(path):
        if labels := lsstypes.template_labels(path):
            raise ValueError(
                f"has templates of systematics ({', '.join(labels)}), which are marginalised only if the covariance "
                "is taken from the same likelihood file"
            )


def check_likelihood_files(analysis: Analysis) -> None:
    """Refuse templates that would be left out, and BAO that would be compared with another fiducial than their own."""
    for observable in analysis.observables.values():
        with error_context(f"{observable.key}.window"):
            _check_templates(observable)
        with error_context(f"{observable.key}.data"):
            if observable.data.observable == "bao" and observable.data.file and is_lsstypes(observable.data.file):
                check_fiducial(observable.data.file, distance_cosmology(analysis, observable))
