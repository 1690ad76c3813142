"""Sets of mocks: generated, read as catalogues, or measured elsewhere."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from hpclss.config.inputs import MOST_MOCKS, Multipoles, check_one_kind
from hpclss.config.paths import InputPath, PathOrArray
from hpclss.config.surveys import CutSky, SurveyCatalogues
from hpclss.core import TwoPoint
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import check_choice, error_context
from hpclss.formats.arrays import InputArray
from hpclss.formats.catalogues.layout import CatalogueLayout
from hpclss.formats.layout import Layout, describe_one_measurement
from hpclss.schema import Section

MOST_BINS = 10_000
MOST_SHELLS = 60  # of a bispectrum, which then has 20,000 bins
_OF_BOXES = ("generate", "catalogues", "box_size", "z", "nbar", "cosmology", "los")  # what `of` takes from its suite
_ONLY_IN_BOXES = {"observable", "ells", "los", "assignment", "mesh", "interlaced", "nbar"}


class Generated(Section):
    """Approximate mocks, each made in memory when it is measured."""

    count: int = Field(ge=1, le=MOST_MOCKS)
    """How many. Raising it leaves the earlier mocks as they are."""
    seed: int = Field(ge=0)
    """Mock i depends on this and i alone. Suites with one seed share their phases, so give each tracer its own."""
    b1: PositiveFloat
    """Linear bias."""
    sigma_v: NonNegativeFloat = 150.0
    """Finger-of-God dispersion along each axis, km/s."""
    cell_size: PositiveFloat = 8.0
    """Largest spacing of the Lagrangian lattice, Mpc/h."""
    matter_nbar: PositiveFloat | None = None
    """Density of the matter particles of Pmm and Pgm, (h/Mpc)³. Left out: that of the galaxies."""


class CatalogueFiles(CatalogueLayout):
    """Catalogues of points in a periodic box, one file a mock."""

    files: InputPath
    """A glob pattern. Mocks are numbered in the order of the files' names, with mock2 before mock10."""
    allow_repeats: bool = False
    """true accepts rows that are identical, such as satellites with their halo's position and velocity."""


class Catalogues(CatalogueFiles):
    """Catalogues of galaxies, in boxes that start at 0 or are centred on it."""

    add_rsd: bool | None = None
    """true moves points to redshift space by their velocities (EZmock); false takes them as they are (AbacusHOD).
    Files with velocities must say which, except for the real-space spectra."""
    matter: CatalogueFiles | None = None
    """The matter particles of the same boxes, in the same order, for Pgm."""


class Spectra(Layout):
    """Measurements made elsewhere: exactly one of `files`, `tables` and `array`."""

    files: InputPath | None = None
    """A glob pattern, with one file a mock. Mocks are numbered in the order of the files' names."""
    tables: Annotated[dict[str, PathOrArray], AfterValidator(describe_one_measurement)] | None = None
    """One table a quantity, with a row a bin and a column a mock, such as {k: k.txt, P0: p0.txt, P2: p2.txt}."""
    array: InputArray | None = None
    """From Python: every mock's table, shape (mocks, bins, columns), in place of files."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        check_one_kind(self, {"files": ("format", "columns"), "tables": (), "array": ("columns",)})
        return self


class Suite(Section):
    """A set of mocks, from exactly one of `generate`, `catalogues`, `survey`, `spectra` and `of`."""

    generate: Generated | None = None
    """Make the mocks."""
    catalogues: Catalogues | None = None
    """Read the mocks."""
    cut_sky: CutSky | None = None
    """Observe the boxes of `generate` or `catalogues` as a survey."""
    survey: SurveyCatalogues | None = None
    """Read a survey's galaxies and randoms, or mocks of them."""
    spectra: Spectra | None = None
    """Read measurements of the mocks."""
    of: str | tuple[str, str] | None = None
    """Measure another suite's catalogues too, in the same pass; or the cross-spectrum of two suites' catalogues."""
    same_mocks_as: str | None = None
    """Another suite, whose mock of each number is the same realisation as this one's: another tracer in its boxes or
    on its sky, or another statistic measured elsewhere. Covariances from the two are then joint."""
    box_size: float | None = Field(None, gt=0, le=1e6)
    """The side of the periodic box, Mpc/h. `spectra` need it to be rescaled by volume, or fitted on their modes."""
    z: float | None = Field(None, ge=0, le=10)
    """Redshift. Left out: that of the tracer that uses the suite."""
    nbar: PositiveFloat | None = None
    """Number density of generated mocks, (h/Mpc)³. Left out: that of the tracer that uses the suite."""
    cosmology: CosmologyParameters | None = None
    """The mocks' cosmology; for `survey`, that which turns redshifts into distances. Left out: `cosmology.fiducial`."""
    observable: Literal[TwoPoint, "bispectrum"] = "multipoles"
    """P_ℓ(k), ξ_ℓ(s) (`xi`), a real-space spectrum of matter (m) and galaxies (g), or B_ℓ."""
    bin_width: PositiveFloat | None = None
    """The width of the bins, which start at 0: h/Mpc, or Mpc/h for `xi`."""
    k_max: PositiveFloat | None = None
    """Where the bins of a spectrum, or the shells of a bispectrum, end, h/Mpc."""
    s_max: PositiveFloat | None = None
    """Where the bins of `xi` end, Mpc/h."""
    ells: Multipoles = (0, 2, 4)
    """The multipoles to keep. A real-space spectrum has only the monopole, and a survey all three."""
    los: Literal["x", "y", "z"] = "z"
    """The axis of the line of sight."""
    assignment: Literal["kaiser_bessel", "cic", "tsc", "pcs"] = "kaiser_bessel"
    """The kernel that puts points on the mesh of a spectrum."""
    mesh: int | None = Field(None, ge=8, le=100_000)
    """Nodes along each axis of that mesh. Left out: enough to keep aliasing under 0.1% up to `k_max`."""
    interlaced: bool = False
    """Average that mesh with a second, shifted by half a cell."""
    exact_pairs: bool = False
    """Count every pair for `xi`, in place of the fast default."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        of_power = ("k_max", "assignment", "mesh", "interlaced")
        of_xi = ("s_max", "exact_pairs")
        measured = ("z", "cosmology", "observable", "bin_width", "ells", "los", *of_power, *of_xi)
        if self.spectra and (misplaced := {"bin_width", "observable"} & self._changed()):
            raise ValueError(f"give '{misplaced.pop()}' inside 'spectra'")
        of_own_mocks = ("box_size", "same_mocks_as")
        kinds = {
            "generate": (*measured, *of_own_mocks, "nbar", "cut_sky"),
            "catalogues": (*measured, *of_own_mocks, "cut_sky"),
            "survey": ("cosmology", "bin_width", "k_max", "same_mocks_as"),
            "spectra": of_own_mocks,
            "of": tuple(key for key in measured if key not in _OF_BOXES),
        }
        check_one_kind(self, kinds)
        if self.spectra:
            return self
        if self.cut_sky:
            self._check_cut_sky()

        own, others = (of_xi, of_power) if self.observable == "xi" else (of_power, of_xi)
        if self.observable == "bispectrum":
            others = (*others, *own[1:])
        if strays := set(others) & self._changed():
            raise ValueError(f"'{min(strays)}' does not apply to the observable '{self.observable}'")
        needed = ("bin_width", own[0]) if self.of or self.survey else ("box_size", "bin_width", own[0])
        if missing := [key for key in needed if getattr(self, key) is None]:
            raise ValueError(f"measuring mocks needs {' and '.join(missing)}")
        most = MOST_SHELLS if self.observable == "bispectrum" else MOST_BINS
        if not 1 <= self.bin_count <= most:
            raise ValueError(f"{own[0]} / bin_width gives {self.bin_count} bins, and must give 1 to {most}")
        if self.catalogues and (self.observable == "Pgm") != bool(self.catalogues.matter):
            raise ValueError("'catalogues.matter' and the observable 'Pgm' go together")
        if self.catalogues and self.catalogues.add_rsd and self.real_space:
            raise ValueError(f"'catalogues.add_rsd' does not apply to the real-space observable '{self.observable}'")
        return self

    def _check_cut_sky(self) -> None:
        if strays := _ONLY_IN_BOXES & self._changed():
            raise ValueError(f"'{min(strays)}' does not apply with 'cut_sky'")
        if self.catalogues and not self.catalogues.add_rsd:
            raise ValueError(
                "'cut_sky' moves each galaxy along its own line of sight, so it needs boxes in real space with their "
                "velocities, and 'catalogues.add_rsd: true'"
            )

    @property
    def on_sky(self) -> bool:
        """Whether it is measured as a survey, with randoms."""
        return bool(self.survey or self.cut_sky)

    @property
    def measures_boxes(self) -> bool:
        """Whether it is measured here in periodic boxes."""
        return not (self.on_sky or self.spectra)

    def _changed(self) -> set[str]:
        return {key for key, field in Suite.model_fields.items() if getattr(self, key) != field.default}

    @property
    def real_space(self) -> bool:
        return self.observable not in ("multipoles", "xi", "bispectrum")

    @property
    def parents(self) -> tuple[str, ...]:
        """The suites whose catalogues it measures, if it has none of its own."""
        return (self.of,) if isinstance(self.of, str) else self.of or ()

    @property
    def bin_count(self) -> int:
        """The whole bins below `k_max` or `s_max`."""
        end = self.k_max or self.s_max
        assert end and self.bin_width
        return int(min(end / self.bin_width + 1e-6, 1e18))


def mock_family(suites: Mapping[str, Suite], name: str) -> str:
    """Return one name for all the suites that measure the same realisations as the suite `name`."""
    suite = suites[name]
    return mock_family(suites, suite.parents[0]) if suite.of else suite.same_mocks_as or name


def _check_pairing(suite: Suite, other: Suite) -> None:
    """Refuse a suite that cannot have the same realisations as `other`."""
    if other.same_mocks_as or other.of:
        raise ValueError(f"name the suite that '{suite.same_mocks_as}' itself refers to")
    if bool(suite.cut_sky) != bool(other.cut_sky):
        raise ValueError("a suite with 'cut_sky' can be paired only with another that has it")
    for key in ("box_size", "los") if not (suite.spectra or other.spectra) else ():
        if getattr(suite, key) != getattr(other, key):
            raise ValueError(f"the two suites differ in '{key}'")
    if bool(suite.generate) != bool(other.generate):
        raise ValueError("generated mocks can only be the same as other generated ones")
    for key in ("seed", "cell_size"):
        if suite.generate and getattr(suite.generate, key) != getattr(other.generate, key):
            raise ValueError(f"the two suites differ in 'generate.{key}', so they would not share their phases")


def _check_of_surveys(suite: Suite, parents: Sequence[Suite]) -> None:
    """Refuse anything but the cross-spectrum of two suites on the sky."""
    if len(suite.parents) != 2 or not all(parent.on_sky for parent in parents):
        raise ValueError("of a survey, only the cross-spectrum with another survey is measured; name two of them")
    if strays := _ONLY_IN_BOXES & suite._changed():
        raise ValueError(f"'{min(strays)}' does not apply to the cross-spectrum of two surveys")


def _on_its_parents_boxes(suite: Suite, suites: Mapping[str, Suite]) -> Suite:
    """Return a suite that is `of` others with the settings of their boxes."""
    for name in suite.parents:
        check_choice("suite", name, suites)
        parent = suites[name]
        if parent.on_sky:
            _check_of_surveys(suite, [suites[each] for each in suite.parents if each in suites])
        if not (parent.generate or parent.catalogues or parent.survey):
            raise ValueError(f"'{name}' has no catalogues of its own to measure")
        if {parent.observable, suite.observable} & {"Pmm", "Pgm"} or parent.real_space != suite.real_space:
            raise ValueError(
                f"'{suite.observable}' cannot be measured on the points of '{name}' for {parent.observable}"
            )
    if len(suite.parents) == 2:
        if suite.observable not in ("multipoles", "Pgg"):
            raise ValueError(f"two suites give a cross power spectrum, and no '{suite.observable}'")
        if len(set(suite.parents)) < 2 or len({mock_family(suites, name) for name in suite.parents}) > 1:
            raise ValueError("name two tracers of the same boxes or sky, and give one 'same_mocks_as' the other")
    first = suites[suite.parents[0]]
    kept = [key for key in (*_OF_BOXES, "cut_sky", "survey") if key != "nbar" or len(suite.parents) == 1]
    return suite.model_copy(update={key: getattr(first, key) for key in kept})


def linked_suites(suites: Mapping[str, Suite]) -> dict[str, Suite]:
    """Check the suites that refer to others, and return all with the settings that they take from those."""
    linked = dict(suites)
    for name, suite in suites.items():
        with error_context(f"{name}.same_mocks_as"):
            if suite.same_mocks_as:
                check_choice("suite", suite.same_mocks_as, suites.keys() - {name})
                _check_pairing(suite, suites[suite.same_mocks_as])
    for name, suite in suites.items():
        with error_context(f"{name}.of"):
            if suite.of:
                linked[name] = _on_its_parents_boxes(suite, suites)
    return linked
