"""Tasks that make or read one box, and measure it. Each suite here has its z, nbar and cosmology filled in."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from hpclss.config.suites import Suite
from hpclss.core import Array, Catalogue, LinearSpectrum, Measurement, Record
from hpclss.cosmology import solve_once
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import InputError, error_context
from hpclss.formats.files import matching_files
from hpclss.measure.bispectrum import Bispectrum, empty_bispectrum, measure_bispectrum, plan_bispectrum
from hpclss.measure.catalogue import to_redshift_space
from hpclss.measure.correlation import measure_correlation, plan_correlation
from hpclss.measure.multipoles import bin_bounds
from hpclss.measure.plan import plan_mesh
from hpclss.measure.power import measure_power
from hpclss.mocks import Recipe, generate, generate_matter
from hpclss.mocks.bias import check_bias
from hpclss.pipeline.file_tasks import ALSO, FileTask
from hpclss.pipeline.suites.catalogues import outline_files, read_box
from hpclss.pipeline.suites.on_demand import LazySequence
from hpclss.runner.keys import key_of
from hpclss.runner.tasks import Task

_BYTES_A_POINT = 64  # as read, as checked, and in redshift space
_MILD_BIAS = 0.7  # |b1 - 1| / (1 + z), below which planning does not spend a CLASS run on checking the bias


def velocity_to_distance(suite: Suite) -> float:
    """Return (1 + z) / H(z) of the suite's boxes, in Mpc/h per km/s."""
    assert suite.cosmology and suite.z is not None
    conversion = _linear_spectrum(suite.cosmology, suite.z).velocity_to_distance
    assert conversion
    return conversion


def _bin_edges(suite: Suite) -> Array:
    """Return the edges of the bins in which a suite is measured."""
    assert suite.bin_width
    return suite.bin_width * np.arange(suite.bin_count + 1)


def _multipoles(suite: Suite) -> tuple[int, ...]:
    """Return the multipoles that are measured."""
    return (0,) if suite.real_space else tuple(sorted(set(suite.ells)))


def _recipe(suite: Suite) -> Recipe:
    assert suite.generate and suite.box_size and suite.nbar
    settings = suite.generate
    return Recipe(suite.box_size, suite.nbar, settings.b1, settings.sigma_v, cell_size=settings.cell_size)


def _estimator_memory(suite: Suite, points: int) -> int:
    """Return the bytes that the estimator needs. Settings that it would refuse raise InputError here."""
    assert suite.box_size
    if suite.observable == "xi":
        return plan_correlation(suite.box_size, _bin_edges(suite), points, suite.exact_pairs).memory
    if suite.observable == "bispectrum":
        return plan_bispectrum(suite.box_size, _bin_edges(suite), _multipoles(suite), points, threads=1).memory
    plan = plan_mesh(
        suite.box_size,
        _bin_edges(suite)[-1],
        points,
        cross=suite.observable == "Pgm" or len(suite.parents) == 2,
        assignment=suite.assignment,
        mesh=suite.mesh,
        interlaced=suite.interlaced,
        threads=1,
    )
    plan.require_memory()
    return plan.memory


def _in_closed_bins(bispectrum: Bispectrum) -> Measurement:
    """Return the bins whose centres form a triangle. The others hold only a few, nearly flat ones."""
    kept = bispectrum.centres_close
    if not kept.any():
        raise InputError("k_max: no bin of the bispectrum has centres that form a triangle")
    return Measurement(
        "bispectrum",
        bispectrum.ells,
        bispectrum.bins[kept],
        bispectrum.k[kept],
        bispectrum.poles[:, kept],
        bispectrum.triangles[kept],
        bispectrum.shot_noise,
        poisson=False,
    )


def _measure(suite: Suite, catalogue: Catalogue, other: Catalogue | None, threads: int) -> Record:
    """Return the suite's statistic of a catalogue, or its cross-spectrum with an `other`."""
    assert suite.box_size
    arguments = (catalogue.positions, suite.box_size, _bin_edges(suite), _multipoles(suite), suite.los)
    if suite.observable == "xi":
        result = measure_correlation(*arguments, weights=catalogue.weights, exact=suite.exact_pairs, threads=threads)
        result = replace(result, modes=None)  # bins of ξ merge by their volumes, not by one mock's pairs
    elif suite.observable == "bispectrum":
        result = _in_closed_bins(measure_bispectrum(*arguments, weights=catalogue.weights, threads=threads))
    else:
        result = measure_power(
            *arguments,
            weights=catalogue.weights,
            other=other,
            assignment=suite.assignment,
            mesh=suite.mesh,
            interlaced=suite.interlaced,
            threads=threads,
        )
    return asdict(replace(result, observable=suite.observable)) | {"points": len(catalogue.positions)}


def _measure_together(suite: Suite, followers: Mapping[str, Suite], galaxies: Catalogue, threads: int) -> Record:
    """Return a suite's measurement of `galaxies`, with that of each suite which is `of` it."""
    also = {name: _measure(follower, galaxies, None, threads) for name, follower in followers.items()}
    return _measure(suite, galaxies, None, threads) | {ALSO: also}


@lru_cache(maxsize=4)
def _linear_spectrum(cosmology: CosmologyParameters, z: float) -> LinearSpectrum:
    """Return the same object for every mock, so that the generator keeps its tables between them."""
    return solve_once(cosmology, (z,)).spectrum(z)


def generator_arguments(suite: Suite, number: int) -> tuple[LinearSpectrum, Recipe, tuple[int, int]]:
    """Return the linear spectrum, the recipe and the seed of a generated suite's mock `number`."""
    assert suite.generate and suite.cosmology and suite.z is not None
    return _linear_spectrum(suite.cosmology, suite.z), _recipe(suite), (suite.generate.seed, number)


def sample_number(name: str, suite: Suite) -> int:
    """Return what tells a generated suite's galaxies from those of other tracers in the same boxes."""
    return zlib.crc32(name.encode()) if suite.same_mocks_as else 0


def _generated_galaxies(suite: Suite, number: int, sample: int) -> Catalogue:
    galaxies = generate(*generator_arguments(suite, number), sample)
    return galaxies if suite.real_space else to_redshift_space(galaxies, suite.los)


def _measure_generated(suite: Suite, followers: Mapping[str, Suite], sample: int, threads: int, number: int) -> Record:
    """Make and measure mock `number`, which depends only on that, the suite's seed and its `sample`."""
    assert suite.generate
    if suite.observable not in ("Pmm", "Pgm"):
        return _measure_together(suite, followers, _generated_galaxies(suite, number, sample), threads)
    matter = generate_matter(*generator_arguments(suite, number), suite.generate.matter_nbar)
    if suite.observable == "Pmm":
        return _measure(suite, matter, None, threads)
    return _measure(suite, _generated_galaxies(suite, number, sample), matter, threads)


def _read_galaxies(suite: Suite, path: Path) -> Catalogue:
    assert suite.catalogues
    galaxies = read_box(suite, path, suite.catalogues)
    if suite.catalogues.add_rsd:
        return to_redshift_space(galaxies, suite.los, velocity_to_distance(suite))
    return galaxies


def _measure_files(
    suite: Suite, followers: Mapping[str, Suite], threads: int, path: Path, matter_path: Path | None = None
) -> Record:
    """Read and measure one catalogue."""
    assert suite.catalogues
    matter_layout = suite.catalogues.matter
    matter = read_box(suite, matter_path, matter_layout) if matter_path and matter_layout else None
    galaxies = _read_galaxies(suite, path)
    with error_context(str(path)):
        if matter:
            return _measure(suite, galaxies, matter, threads)
        return _measure_together(suite, followers, galaxies, threads)


def _measure_cross_files(suite: Suite, tracers: Mapping[str, Suite], threads: int, paths: Sequence[Path]) -> Record:
    first, second = map(_read_galaxies, tracers.values(), paths)
    return _measure(suite, first, second, threads)


def _measure_generated_cross(suite: Suite, tracers: Mapping[str, Suite], threads: int, number: int) -> Record:
    first, second = (_generated_galaxies(each, number, sample_number(name, each)) for name, each in tracers.items())
    return _measure(suite, first, second, threads)


def empty_measurement(suite: Suite) -> Measurement:
    """Return zeros in the suite's multipoles and bins, for the checks that come before any mock is measured."""
    ells = _multipoles(suite)
    if suite.observable == "bispectrum":
        assert suite.box_size
        return _in_closed_bins(empty_bispectrum(suite.box_size, _bin_edges(suite), ells))
    bins = bin_bounds(_bin_edges(suite))
    return Measurement(suite.observable, ells, bins, bins.mean(axis=1), np.zeros((len(ells), len(bins))))


def _settings(suite: Suite) -> Record:
    """Return all that a suite's measurement of one box depends on, besides that box's number or its files."""
    if suite.catalogues and not suite.catalogues.add_rsd:
        suite = suite.model_copy(update={"z": None})  # it is only matched
    of_many: Record = {"generate": {"count"}, "catalogues": {"files": True, "matter": {"files"}}}
    return suite.model_dump(mode="json", exclude=of_many)


def _pass_key(suite: Suite, followers: Mapping[str, Suite]) -> str:
    return key_of(_settings(suite), {name: _settings(follower) for name, follower in followers.items()})


def _pass_memory(suite: Suite, followers: Mapping[str, Suite], points: int) -> int:
    return max(_estimator_memory(each, points) for each in (suite, *followers.values()))


def _generating_task(name: str, settings: str, measure: Callable[[int], Record], number: int) -> Task:
    return Task(f"{settings}.{number}", f"{name} {number}", partial(measure, number))


def plan_generated(name: str, suite: Suite, followers: Mapping[str, Suite], threads: int) -> tuple[Sequence[Task], int]:
    """Return a task for each mock, which measures it for the `followers` too, and the bytes that one needs."""
    assert suite.generate
    sample = sample_number(name, suite)
    settings = key_of(_pass_key(suite, followers), sample)
    measure = partial(_measure_generated, suite, followers, sample, threads)
    tasks = LazySequence(suite.generate.count, partial(_generating_task, name, settings, measure))
    recipe = _recipe(suite)
    assert suite.cosmology and suite.z is not None
    if suite.observable != "Pmm" and abs(recipe.b1 - 1) > _MILD_BIAS * (1 + suite.z):
        check_bias(_linear_spectrum(suite.cosmology, suite.z), recipe)
    matter = replace(recipe, nbar=suite.generate.matter_nbar or recipe.nbar)
    made = {"Pmm": [matter], "Pgm": [recipe, matter]}.get(suite.observable, [recipe])
    points = int(max(each.points for each in made))
    return tasks, sum(each.memory for each in made) + _pass_memory(suite, followers, points)


def plan_files(suite: Suite, followers: Mapping[str, Suite], threads: int) -> tuple[Sequence[Task], int]:
    """Return what `plan_generated` does, for catalogues in files. Their memory is judged by the first."""
    assert suite.catalogues
    catalogues = suite.catalogues
    paths = [matching_files(catalogues.files)]
    first = outline_files(suite, paths[0], catalogues)
    points = first.points
    if matter := catalogues.matter:
        paths.append(matching_files(matter.files))
        points += outline_files(suite, paths[1], matter).points
        if len(paths[0]) != len(paths[1]):
            raise InputError(f"there are {len(paths[0])} catalogues of galaxies, but {len(paths[1])} of matter")

    settings = _pass_key(suite, followers)
    if suite.z is None:
        suite = suite.model_copy(update={"z": first.z})
    tasks: list[Task] = [
        FileTask(settings, str(files[0]), partial(_measure_files, suite, followers, threads, *files), files)
        for files in zip(*paths, strict=True)
    ]
    return tasks, _BYTES_A_POINT * points + _pass_memory(suite, followers, points)


def plan_cross(name: str, suite: Suite, tracers: Mapping[str, Suite], threads: int) -> tuple[Sequence[Task], int]:
    """Return a task for the cross-spectrum of two suites' `tracers` in each box, and the bytes that one needs."""
    settings = _pass_key(suite, tracers)
    if suite.generate:
        measure = partial(_measure_generated_cross, suite, tracers, threads)
        recipes = [_recipe(each) for each in tracers.values()]
        points = int(sum(recipe.points for recipe in recipes))
        memory = sum(recipe.memory for recipe in recipes) + _estimator_memory(suite, points)
        return LazySequence(suite.generate.count, partial(_generating_task, name, settings, measure)), memory

    paths = []
    points = 0
    for each in tracers.values():
        assert each.catalogues
        paths.append(matching_files(each.catalogues.files))
        points += outline_files(each, paths[-1], each.catalogues).points
    if len({repr(each.catalogues) for each in tracers.values()}) == 1:
        raise InputError("its two suites have the same catalogues")
    measure_files = partial(_measure_cross_files, suite, tracers, threads)
    tasks = [
        FileTask(settings, f"{files[0]} × {files[1]}", partial(measure_files, files), files)
        for files in zip(*paths, strict=False)  # unequal numbers are refused where the suites are paired
    ]
    return tasks, _BYTES_A_POINT * points + _estimator_memory(suite, points)
