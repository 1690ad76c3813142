"""Suites on the sky: a survey's catalogues with their randoms, or boxes that are cut to a footprint."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, model_validator

from hpclss.config.paths import InputPath
from hpclss.formats.expressions import checked_expression
from hpclss.schema import Section


def _increasing(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] >= span[1]:
        raise ValueError(f"the lower end {span[0]:g} must be below the upper end {span[1]:g}")
    return span


_Redshift = Annotated[float, Field(ge=0, le=10)]
_Redshifts = Annotated[tuple[_Redshift, _Redshift], AfterValidator(_increasing)]
_Degrees = Annotated[tuple[float, float], AfterValidator(_increasing)]
_Patterns = Annotated[
    tuple[InputPath, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    Field(min_length=1),
]
_Expression = Annotated[str, BeforeValidator(str), AfterValidator(checked_expression)]


class SkyFiles(Section):
    """Tables of objects on the sky. Columns are found in any letter case."""

    files: _Patterns
    """A glob pattern, or a list of them. Each pattern's files are taken in the order of their names."""
    format: str | None = None
    """text, npy, hdf5 or fits. Left out: recognised from the contents."""
    dataset: str | None = None
    """The HDF5 dataset or group, or the FITS extension, in a file that holds several."""
    columns: tuple[str, ...] | None = None
    """Names for the leading columns of a file that has none, such as [RA, DEC, Z, _, NZ]."""
    ra: str = "RA"
    """The column of right ascension, in degrees."""
    dec: str = "DEC"
    """The column of declination, in degrees."""
    z: str = "Z"
    """The column of redshift."""
    nbar: str | None = None
    """The column of density, (h/Mpc)³, which `fkp_power` needs. Left out: NX, NZ or NBAR."""
    weight: _Expression | None = None
    """The weight without FKP's, from columns, numbers, + - * / and brackets. Left out: DESI's WEIGHT, or BOSS's
    WEIGHT_SYSTOT * (WEIGHT_CP + WEIGHT_NOZ - 1), or 1 in a file with no weights."""
    allow_repeats: bool = False
    """Accept a file in which many objects have the same RA, Dec and z as another."""


class Cap(Section):
    """One patch of sky, which is measured in a box of its own."""

    galaxies: SkyFiles
    """One file for the survey, or one for each mock."""
    randoms: SkyFiles
    """Any number of files, which are read one at a time."""


class SurveyCatalogues(Section):
    """A survey, or mocks of it, as catalogues of RA, Dec and z."""

    caps: dict[str, Cap] = Field(min_length=1)
    """The patches of sky by name, such as NGC and SGC. Their spectra are averaged, weighted by their normalisations."""
    z_range: _Redshifts
    """Galaxies and randoms are kept from the lower redshift up to, and without, the upper one."""
    fkp_power: NonNegativeFloat | None = None
    """Make FKP weights 1 / (1 + nbar × this), (Mpc/h)³; 0 for none. Left out: the column WEIGHT_FKP, if any."""
    own_randoms: bool = False
    """true deals the files of randoms out to the mocks, in order and in equal numbers. false shares all of them."""
    constraint: Literal["global", "radial"] | None = None
    """The window's integral constraint: `radial` if the randoms' redshifts are drawn from the galaxies', as DESI's and
    BOSS's are. Left out: `radial`, but `global` for several mocks that share their randoms."""
    theta_cut: float | None = Field(default=None, gt=0)
    """Leave out pairs that are closer on the sky than this, in degrees. DESI's is 0.05."""


class FootprintSource(Section):
    """A HEALPix map of completeness; or, with no `file`, a made-up rectangle with ripples and holes."""

    file: InputPath | None = None
    """A table of pixel and completeness, or one column with every pixel's, in equatorial coordinates."""
    nside: int | None = None
    """The map's resolution. Left out: that of a whole map, or what the header says as `nside=128`."""
    nested: bool | None = None
    """Whether pixels are in nested order. Left out: what the header says as `nest=True`, or else ring order."""
    ra: _Degrees | None = None
    """Keep this range of right ascension, in degrees. It may start below 0."""
    dec: _Degrees | None = None
    """Keep this range of declination, in degrees."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.file and not (self.ra and self.dec):
            raise ValueError("give a 'file', or else both 'ra' and 'dec'")
        if not self.file and (self.nside is not None or self.nested is not None):
            raise ValueError("'nside' and 'nested' go with 'file'")
        return self


class CutSky(Section):
    """How each box is observed as a survey. The box must hold it whole."""

    footprint: FootprintSource
    """Where on the sky."""
    nz: tuple[tuple[float, float], ...] | InputPath
    """Rows of z and the density where the survey is complete, (h/Mpc)³; or a file with those two columns."""
    z_range: _Redshifts | None = None
    """Keep only this part of `nz`."""
    randoms: float = Field(default=20.0, ge=2, le=1000)
    """How many randoms are drawn for each galaxy."""
    shuffled: bool = False
    """true gives each mock's randoms its own galaxies' redshifts, and the window the radial integral constraint."""
    fkp_power: NonNegativeFloat = 1e4
    """The P of the FKP weights 1 / (1 + nbar P), (Mpc/h)³."""
    theta_cut: float | None = Field(default=None, gt=0)
    """Leave out pairs that are closer on the sky than this, in degrees."""
