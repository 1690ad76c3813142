"""Mock surveys that are cut from a suite's boxes, and their randoms."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from hpclss.config.suites import Suite
from hpclss.config.surveys import CutSky, FootprintSource
from hpclss.core import Catalogue
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import error_context
from hpclss.formats.files import head_of, matching_files, reading
from hpclss.formats.table import read_table
from hpclss.mocks import Recipe, generate
from hpclss.pipeline.file_tasks import file_status
from hpclss.pipeline.suites import boxes
from hpclss.pipeline.suites.catalogues import outline_files, read_box
from hpclss.pipeline.suites.on_demand import LazySequence
from hpclss.pipeline.suites.surveys.base import Mock, Outline, distances_of
from hpclss.runner.keys import key_of
from hpclss.survey import cut_sky
from hpclss.survey.cut_sky import Footprint, Placement, Selection
from hpclss.survey.points import Points, PointSource
from hpclss.survey.sky import SkyCatalogue, to_points
from hpclss.survey.window import Constraint

_RANDOMS_AT_ONCE = 1 << 20
_SPARE_DENSITY = 1.05  # of a generated box over the peak of n(z), beside five times its Poisson scatter
_BYTES_A_POINT = 250  # of a box while it is cut, and of a chunk of randoms
_FEWEST_GALAXIES = 100

_recent_directions = lru_cache(maxsize=3)(cut_sky.draw_directions)  # every mock's shuffled randoms have the same


def _stated(header: str, word: str, value: str | None, setting: str) -> str | None:
    """Return a setting's `value`, or else what the header says as `word=...`. They may not differ."""
    match = re.search(rf"\b{word}\s*=\s*(\w+)", header)
    if match and value and match[1] != value:
        raise ValueError(f"its header says {match[0]}, but '{setting}' is {value}")
    return value or (match[1] if match else None)


def _read_footprint(source: FootprintSource) -> Footprint:
    if not source.file:
        assert source.ra and source.dec
        return cut_sky.simple_footprint(source.ra, source.dec)
    with reading(source.file):
        table = read_table(source.file)
        header = head_of(source.file).decode(errors="replace").lower()
    with error_context(str(source.file)):
        if table.shape[1] > 2:
            raise ValueError(f"has {table.shape[1]} columns, where pixel and completeness are needed")
        nside = _stated(header, "nside", None if source.nside is None else str(source.nside), "nside")
        nested = _stated(header, "nest", None if source.nested is None else str(source.nested).lower(), "nested")
        is_whole = table.shape[1] == 1
        if not (nside or is_whole):
            raise ValueError("give its 'nside'")
        side = int(nside) if nside else round(np.sqrt(len(table) / 12))
        if is_whole and len(table) != 12 * side**2:
            raise ValueError(f"has one column of {len(table)} values, and a whole map has 12 × nside²")
        pixels = np.arange(len(table)) if is_whole else table[:, 0]
        footprint = cut_sky.healpix_footprint(side, pixels, table[:, -1], nested == "true")
        return cut_sky.part_of(footprint, source.ra or (0, 360), source.dec or (-90, 90))


def _read_selection(settings: CutSky, cosmology: CosmologyParameters) -> Selection:
    with error_context("cut_sky.footprint"):
        footprint = _read_footprint(settings.footprint)
    distances = distances_of(cosmology)
    with error_context("cut_sky.nz"):
        if isinstance(settings.nz, tuple):
            table = np.reshape(settings.nz, (-1, 2))
        else:
            with reading(settings.nz):
                table = read_table(settings.nz)
                if table.shape[1] != 2:
                    raise ValueError(f"has {table.shape[1]} columns, where z and the density are needed")
        whole = Selection(footprint, table[:, 0], table[:, 1], distances)
    if not settings.z_range:
        return whole
    lower, upper = settings.z_range
    if lower < whole.z[0] or upper > whole.z[-1]:
        raise ValueError(f"cut_sky.z_range: 'nz' covers only {whole.z[0]:g} to {whole.z[-1]:g}")
    z = np.array([lower, *whole.z[(whole.z > lower) & (whole.z < upper)], upper])
    return replace(whole, z=z, nbar=whole.density(z))


@lru_cache(maxsize=4)
def _placed(settings: CutSky, cosmology: CosmologyParameters, _statuses: object) -> tuple[Selection, Placement]:
    selection = _read_selection(settings, cosmology)
    return selection, cut_sky.place_survey(selection)


def placed_selection(suite: Suite) -> tuple[Selection, Placement]:
    """Return which galaxies a suite's survey sees, and where it lies in a box. A process finds them once."""
    assert suite.cut_sky and suite.cosmology
    paths = [path for path in (suite.cut_sky.footprint.file, suite.cut_sky.nz) if path and not isinstance(path, tuple)]
    return _placed(suite.cut_sky, suite.cosmology, tuple(map(file_status, paths)))


@dataclass(frozen=True, eq=False)
class CutSkySurvey:
    """A `Survey` of one cap, which is cut from each box of a `suite`.

    Attributes:
        placement: Where it lies in a box.
        sample: What tells its galaxies and randoms from those of other tracers in the same boxes.
    """

    key: str
    suite: Suite
    settings: CutSky
    placement: Placement
    sample: int
    caps = ("footprint",)

    @property
    def constraint(self) -> Constraint:
        return "radial" if self.settings.shuffled else "global"

    @property
    def theta_cut(self) -> float | None:
        return self.settings.theta_cut

    def randoms(self, cap: int) -> PointSource:
        return self._stream

    def catalogues(self, mock: Mock, cap: int) -> tuple[Points, PointSource | None]:
        assert self.suite.box_size
        selection, _ = placed_selection(self.suite)
        to_distance = boxes.velocity_to_distance(self.suite)
        seed = (self.sample << 32) + mock.number
        galaxies = cut_sky.cut_sky(self.box(mock), self.suite.box_size, selection, self.placement, to_distance, seed)
        shuffled = partial(self._stream_shuffled, galaxies, mock.number) if self.settings.shuffled else None
        return to_points(galaxies, selection.distances, fkp_power=self.settings.fkp_power), shuffled

    def box(self, mock: Mock) -> Catalogue:
        """Return a mock's periodic box, in real space and with its velocities."""
        if not (layout := self.suite.catalogues):
            return generate(*boxes.generator_arguments(self.suite, mock.number), self.sample)
        velocities = []
        for index, axis in enumerate("xyz"):  # each reading takes the velocity along one axis, and checks it
            box = read_box(self.suite.model_copy(update={"los": axis}), mock.files[0], layout)
            assert box.velocities is not None
            velocities.append(box.velocities[:, index].copy())
        return replace(box, velocities=np.column_stack(velocities))

    def _pieces(self) -> Iterator[tuple[int, int]]:
        """Yield the seed and the size of each piece of the randoms."""
        selection, _ = placed_selection(self.suite)
        count = round(self.settings.randoms * selection.cumulative()[1][-1])
        for piece, start in enumerate(range(0, count, _RANDOMS_AT_ONCE)):
            yield (self.sample << 32) + piece, min(_RANDOMS_AT_ONCE, count - start)

    def _stream(self) -> Iterator[Points]:
        selection, _ = placed_selection(self.suite)
        for seed, size in self._pieces():
            randoms = cut_sky.draw_randoms(selection, size, seed)
            yield to_points(randoms, selection.distances, fkp_power=self.settings.fkp_power)

    def _stream_shuffled(self, galaxies: SkyCatalogue, number: int) -> Iterator[Points]:
        """Yield the randoms with redshifts drawn from `galaxies`, which are those of mock `number`."""
        selection, _ = placed_selection(self.suite)
        for seed, size in self._pieces():
            directions = _recent_directions(selection.footprint, size, seed)
            fkp_power = self.settings.fkp_power
            yield cut_sky.shuffled_randoms(directions, galaxies, selection, fkp_power, (seed << 32) + number)


def _generated_mock(name: str, number: int) -> Mock:
    return Mock(number, f"{name} {number}")


def outline_boxes(name: str, suite: Suite, family: Suite | None = None) -> Outline:
    """Check that a suite's boxes hold its survey and are dense enough, and list them.

    A suite with `same_mocks_as` is observed from the same place, and turned the same way, as that `family`.
    """
    assert suite.cut_sky and suite.box_size
    settings, box_size = suite.cut_sky, suite.box_size
    selection, placement = placed_selection(suite)
    if family and suite.same_mocks_as:
        placement = cut_sky.place_survey(selection, beside=placed_selection(family)[1])
    cut_sky.check_box_holds(placement, box_size)
    if (expected := selection.cumulative()[1][-1]) < _FEWEST_GALAXIES:
        raise ValueError(f"cut_sky: the survey holds {expected:.3g} galaxies; are the angles in degrees?")
    peak = selection.nbar.max()
    mocks: LazySequence[Mock] | list[Mock]
    if suite.generate:
        nbar = float(peak * (_SPARE_DENSITY + 5 / np.sqrt(peak * box_size**3)))
        suite = suite.model_copy(update={"nbar": nbar})
        assert suite.generate
        recipe = Recipe(box_size, nbar, suite.generate.b1, cell_size=suite.generate.cell_size)
        mocks = LazySequence(suite.generate.count, partial(_generated_mock, name))
        memory = recipe.memory + _BYTES_A_POINT * int(recipe.points)
    else:
        assert suite.catalogues
        paths = matching_files(suite.catalogues.files)
        mocks = [Mock(number, str(path), (path,)) for number, path in enumerate(paths, 1)]
        memory = _BYTES_A_POINT * outline_files(suite, paths, suite.catalogues).points
    left_out = {"generate": {"count"}, "catalogues": {"files"}, "cut_sky": {"footprint", "nz"}}
    described = suite.model_dump(mode="json", exclude=left_out)
    number = boxes.sample_number(name, suite)
    key = key_of(described, selection.footprint.completeness, selection.z, selection.nbar, number, placement)
    sample = to_points(cut_sky.draw_randoms(selection, 4096, 0), selection.distances)
    return Outline(CutSkySurvey(key, suite, settings, placement, number), mocks, (), [sample], memory)
