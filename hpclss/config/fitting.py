"""The sections of the parameter file that say how to fit."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Discriminator, Field, PositiveFloat, Tag, field_validator, model_validator

from hpclss.config.paths import InputPath, PathOrArray
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import check_choice
from hpclss.formats.arrays import Origin
from hpclss.parameters import Prior
from hpclss.schema import Section
from hpclss.theory.settings import SHAPEFIT_PRIORS

_MatrixOrItsFile = Annotated[
    Annotated[tuple[tuple[float, ...], ...], Tag("rows")] | Annotated[PathOrArray, Tag("value")],
    Discriminator(lambda value: "rows" if isinstance(value, list | tuple) else "value"),
]


class ShapeFitSettings(Section):
    """ShapeFit, and its conversion to the parameters of `cosmology.vary`."""

    template: CosmologyParameters | None = None
    """The template's cosmology. Left out: `cosmology.fiducial`."""
    vary: dict[str, Prior] = Field(default_factory=dict)
    """Priors on alpha_par, alpha_perp, fsigma8 and m, in place of the paper's; and on n, to fit it too."""
    loops: Literal["rescaled", "exact"] = "rescaled"
    """Rescale the template's loops, as the paper does, or compute them again from the tilted spectrum."""
    conversion: Literal["gaussian", "samples"] = "gaussian"
    """Take each tracer's ShapeFit posterior as a Gaussian, or follow the shape of its samples."""
    dewiggle: Literal["eisenstein_hu", "polynomial", "spectral"] = "eisenstein_hu"
    """How the smooth spectrum, whose slope gives m, is found."""

    @model_validator(mode="after")
    def _known_parameters(self) -> Self:
        for name, prior in self.vary.items():
            check_choice("vary", name, [*SHAPEFIT_PRIORS, "n"])
            if prior.flat or (name.startswith("alpha") and not 0.5 <= prior.span[0] < prior.span[1] <= 2):
                raise ValueError(f"vary.{name}: the prior must be bounded, and an alpha's must lie within [0.5, 2]")
        return self


class External(Section):
    """Gaussian information on cosmological quantities: a `file`, `quantities` with their `mean`, or `supernovae`."""

    file: InputPath | None = None
    """Rows of redshift, value and quantity, such as published BAO or ShapeFit results; or one of DESI's likelihood
    files of BAO alone. With `quantities`: a row of their means, and then their covariance."""
    supernovae: InputPath | None = None
    """The table of Union3, Pantheon, Pantheon+ or DES-Y5, as published. Its offset is marginalised."""
    z_min: PositiveFloat = 0.01
    """Only supernovae beyond this redshift are fitted."""
    array: tuple[tuple[float, float, str], ...] = ()
    """From Python: those rows, in place of a file."""
    quantities: tuple[str, ...] = ()
    """Names such as omega_b, S8 or DM_over_rd(0.51), with any redshift in brackets."""
    mean: tuple[float, ...] = ()
    """One value for each quantity."""
    sigma: tuple[PositiveFloat, ...] = ()
    """Independent errors, in place of a covariance."""
    covariance: _MatrixOrItsFile | None = None
    """A matrix, or the file that holds it."""
    fiducial: CosmologyParameters | None = None
    """The cosmology to which qiso, df and the like are relative. Left out: `cosmology.fiducial`, or for a likelihood
    file DESI's."""

    @field_validator("array", mode="before")
    @classmethod
    def _as_rows(cls, rows: Any) -> Any:
        return rows.tolist() if isinstance(rows, np.ndarray) else rows

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if sum(map(bool, (self.file, self.array, self.mean, self.supernovae))) != 1:
            raise ValueError("give either 'file', or 'quantities' and a 'mean' of the same length, or 'supernovae'")
        if not self.file and len(self.quantities) != len(self.mean):
            raise ValueError("give either 'file', or 'quantities' and a 'mean' of the same length")
        if (self.sigma and self.covariance) or not (self.file or self.sigma or self.covariance):
            raise ValueError("give exactly one of 'sigma' and 'covariance'")
        if self.supernovae and not isinstance(self.covariance, Origin):
            raise ValueError("'supernovae' need the file of their 'covariance'")
        if not self.supernovae and self.z_min != External.model_fields["z_min"].default:
            raise ValueError("'z_min' goes with 'supernovae'")
        return self


class TheoryErrorSettings(Section):
    """Theoretical error, of a size that is fitted, or found as in Chudaykin, Ivanov & Simonović (2021)."""

    envelope: Literal["inferred", "calibrated", "envelope1", "envelope2"] | None = None
    """`inferred` fits the error's size too. `calibrated` measures its mean and envelope first, and the others are the
    paper's estimates, with zero mean. Left out: `calibrated` for a tracer with a `calibration`, or where `file`,
    `k_fid` or `cosmology` is given; otherwise `inferred`."""
    k_fid: PositiveFloat | dict[str, PositiveFloat] | None = None
    """Where the model is still trusted, h/Mpc: one value for all spectra, or one for each observable by name.
    Found from the χ² profile unless given."""
    cosmology: dict[str, float] = Field(default_factory=dict)
    """Values of varied parameters at which to calibrate, or to start iterating, in place of the fiducial ones."""
    file: InputPath | None = None
    """The `theory_error.json` of an earlier run on the same tracers, in place of calibrating."""
    delta_k: PositiveFloat = 0.1
    """Coherence length in k, h/Mpc."""
    delta_ell: PositiveFloat = 2.0
    """Coherence length between multipoles."""

    @model_validator(mode="after")
    def _nothing_to_calibrate(self) -> Self:
        for key in ("k_fid", "cosmology", "file"):
            if self.envelope == "inferred" and getattr(self, key):
                raise ValueError(f"'{key}' belongs to a calibration, and 'envelope: inferred' makes none")
        return self

    def envelope_of(self, has_mocks: bool) -> str:
        """Return the envelope of a tracer that has, or has not, a `calibration`."""
        calibrates = has_mocks or self.file or self.k_fid or self.cosmology
        return self.envelope or ("calibrated" if calibrates else "inferred")

    def k_fid_of(self, tracer: str) -> float | None:
        return self.k_fid.get(tracer) if isinstance(self.k_fid, dict) else self.k_fid
