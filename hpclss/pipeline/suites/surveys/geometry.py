"""A measured suite's window and Gaussian covariance, and its mocks in the normalisation that those have."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hpclss.core import Array, Measurement, Record
from hpclss.cosmology import solve_once
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.formats import lsstypes_output
from hpclss.runner.keys import key_of
from hpclss.runner.tasks import Task
from hpclss.survey.covariance import CovarianceKernels, gaussian_covariance
from hpclss.survey.lattice import Box
from hpclss.survey.patches import combine_covariances, combine_spectra, combine_windows, patch_shares
from hpclss.survey.smoothing import smooth_spectrum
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
    """What a suite's randoms give.

    Attributes:
        record: The result of the task that describes them with the suite's first mock.
        covariance: The Gaussian one of a `measurement`, with the bins running fastest, once the mocks are measured.
            A cross-spectrum has none.
    """

    record: Record
    covariance: Array | None = None

    @cached_property
    def references(self) -> list[SurveySpectrum]:
        """The first mock's spectrum in each cap."""
        return [_spectrum(cap["spectrum"]) for cap in self.record["caps"]]

    @property
    def is_cross(self) -> bool:
        """Whether the suite is the cross-spectrum of two tracers."""
        return self.references[0].cross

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

    def covariance_task(self, name: str, mean: Measurement, threads: int) -> Task:
        """Return the task that makes the `covariance` of the suite `name` from the `mean` of its mocks."""
        compute = partial(self._compute_covariance, mean, threads)
        return Task(key_of(self.record, mean), f"the covariance of {name}", compute)

    def with_covariance(self, result: Record) -> "Geometry":
        """Return it with the `result` of that task, and without the kernels, which are large."""
        caps = [cap | {"kernels": None} for cap in self.record["caps"]]
        return replace(self, record=self.record | {"caps": caps}, covariance=result["covariance"])

    def _compute_covariance(self, mean: Measurement, threads: int) -> Record:
        z = self.z if self.record["snapshot"] is None else self.record["snapshot"]
        linear = solve_once(CosmologyParameters(**self.record["cosmology"]), (z,)).spectrum(z)
        poles = smooth_spectrum(mean, self.bands, linear)
        covariances = [
            gaussian_covariance(CovarianceKernels(**cap["kernels"]), spectrum, np.ravel(self.bands.k), poles, threads)
            for cap, spectrum in zip(self.record["caps"], self.references, strict=True)
        ]
        return {"covariance": combine_covariances(covariances, self.references)}

    def _for_fit(self, spectra: Sequence[SurveySpectrum]) -> tuple[Measurement, Bands]:
        z = round(self.z, 4) if self.record["snapshot"] is None else None  # a snapshot is at its own redshift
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
        }
        for name, matrix in (("gaussian_covariance.h5", self.covariance), ("covariance.h5", sample_covariance)):
            if matrix is not None:
                files[name] = _hdf5(lsstypes_output.write_covariance, matrix, mean, norm)
        return files
