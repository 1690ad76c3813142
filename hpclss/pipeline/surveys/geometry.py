"""A measured suite's window and Gaussian covariance, and its mocks in the normalisation that those have."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hpclss.core import Array, Measurement, Record
from hpclss.formats import lsstypes_output
from hpclss.survey.lattice import Box
from hpclss.survey.patches import combine_covariances, combine_spectra, combine_windows, patch_shares
from hpclss.survey.spectrum import SurveySpectrum, with_norm
from hpclss.survey.window import SurveyWindow, for_fit
from hpclss.theory.geometry import Bands


def _spectrum(record: Record) -> SurveySpectrum:
    fields: Record = record | {"ells": tuple(record["ells"]), "box": Box(**record["box"])}
    return SurveySpectrum(**fields)


def _window(record: Record) -> SurveyWindow:
    fields: Record = record | {"ells": tuple(record["ells"])}
    return SurveyWindow(**fields)


def _hdf5(write: Callable[..., None], *contents: Any) -> bytes:
    file = io.BytesIO()
    write(file, *contents)
    return file.getvalue()


@dataclass(frozen=True, eq=False)
class Geometry:
    """What a suite's randoms give, from the `record` of the task that describes them with the suite's first mock."""

    record: Record

    @cached_property
    def references(self) -> list[SurveySpectrum]:
        """The first mock's spectrum in each cap."""
        return [_spectrum(cap["spectrum"]) for cap in self.record["caps"]]

    @cached_property
    def windows(self) -> list[SurveyWindow]:
        """The window of each of those."""
        return [_window(cap["window"]) for cap in self.record["caps"]]

    @cached_property
    def z(self) -> float:
        """The effective redshift."""
        return float(patch_shares(self.references) @ [cap["z"] for cap in self.record["caps"]])

    @cached_property
    def bands(self) -> Bands:
        """How the true spectrum appears in every multipole and bin of any `measurement`."""
        return self._for_fit(self.references)[1]

    @cached_property
    def covariance(self) -> Array:
        """The Gaussian covariance of those values for one survey, with the bins running fastest."""
        return combine_covariances([cap["covariance"] for cap in self.record["caps"]], self.references)

    def _for_fit(self, spectra: Sequence[SurveySpectrum]) -> tuple[Measurement, Bands]:
        z = None if self.record["is_snapshot"] else round(self.z, 4)
        return for_fit(combine_windows(self.windows, spectra), combine_spectra(spectra), z)

    def measurement(self, record: Record) -> Measurement:
        """Return a mock's result as a fit takes it: its caps combined, and the window's offset taken off.

        A window goes as (Σw)² / A. So each mock is given the A at which that is the first mock's, and one window is
        then right for all.
        """
        spectra = []
        for spectrum, reference in zip(map(_spectrum, record["spectra"]), self.references, strict=True):
            spectra.append(with_norm(spectrum, reference.norm * (spectrum.weight / reference.weight) ** 2))
        return self._for_fit(spectra)[0]

    def overview(self) -> Record:
        """Return what a result keeps for the report: the effective redshift, and each cap's footprint and n(z)."""
        shares = patch_shares(self.references)
        return {
            "z": self.z,
            "constraint": self.windows[0].constraint,
            "caps": {
                str(index): cap["overview"] | {"name": cap["name"], "share": float(shares[index])}
                for index, cap in enumerate(self.record["caps"])
            },
        }

    def lsstypes_files(self, mean: Measurement, sample_covariance: Array | None) -> dict[str, bytes]:
        """Return the `mean` of the mocks, the window and the covariances as lsstypes HDF5, by their files' names."""
        assert self.bands.matrix is not None
        norm = sum(reference.norm for reference in self.references)
        files = {
            "spectrum.h5": _hdf5(lsstypes_output.write_spectrum, mean, norm),
            "window.h5": _hdf5(lsstypes_output.write_window, self.bands.matrix, np.ravel(self.bands.k), mean, norm),
            "gaussian_covariance.h5": _hdf5(lsstypes_output.write_covariance, self.covariance, mean, norm),
        }
        if sample_covariance is not None:
            files["covariance.h5"] = _hdf5(lsstypes_output.write_covariance, sample_covariance, mean, norm)
        return files
