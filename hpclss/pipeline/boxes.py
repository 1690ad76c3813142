"""Tasks that make or read one box, and measure it. Each suite here has its z, nbar and cosmology filled in."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from hpclss.config.suites import Suite
from hpclss.core import Array, Catalogue, Measurement, Record
from hpclss.cosmology import solve_once
from hpclss.errors import InputError, error_context
from hpclss.formats.files import matching_files
from hpclss.measure.catalogue import to_redshift_space
from hpclss.measure.correlation import measure_correlation, plan_correlation
from hpclss.measure.multipoles import bin_bounds
from hpclss.measure.plan import plan_mesh
from hpclss.measure.power import measure_power
from hpclss.mocks import Recipe, generate, generate_matter
from hpclss.mocks.bias import check_bias
from hpclss.pipeline.catalogues import outline_files, read_box
from hpclss.pipeline.file_tasks import FileTask
from hpclss.pipeline.on_demand import LazySequence
from hpclss.runner.keys import key_of
from hpclss.runner.tasks import Task

_HUBBLE_CONSTANT = 100.0  # km/s per Mpc/h
_BYTES_A_POINT = 64  # as read, as checked, and in redshift space
_MILD_BIAS = 0.7  # |b1 - 1| / (1 + z), below which planning does not spend a CLASS run on checking the bias


def _velocity_to_distance(suite: Suite) -> float:
    assert suite.cosmology and suite.z is not None
    return (1 + suite.z) / (_HUBBLE_CONSTANT * float(solve_once(suite.cosmology, (suite.z,)).expansion_rate[0]))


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
    plan = plan_mesh(
        suite.box_size,
        _bin_edges(suite)[-1],
        points,
        cross=suite.observable == "Pgm",
        assignment=suite.assignment,
        mesh=suite.mesh,
        interlaced=suite.interlaced,
        threads=1,
    )
    plan.require_memory()
    return plan.memory


def _measure(suite: Suite, catalogue: Catalogue, matter: Catalogue | None, threads: int) -> Record:
    assert suite.box_size
    arguments = (catalogue.positions, suite.box_size, _bin_edges(suite), _multipoles(suite), suite.los)
    if suite.observable == "xi":
        result = measure_correlation(*arguments, weights=catalogue.weights, exact=suite.exact_pairs, threads=threads)
        result = replace(result, modes=None)  # bins of ξ merge by their volumes, not by one mock's pairs
    else:
        result = measure_power(
            *arguments,
            weights=catalogue.weights,
            other=matter,
            assignment=suite.assignment,
            mesh=suite.mesh,
            interlaced=suite.interlaced,
            threads=threads,
        )
    return asdict(replace(result, observable=suite.observable)) | {"points": len(catalogue.positions)}


def _measure_generated(suite: Suite, number: int, threads: int) -> Record:
    """Make and measure mock `number`, which depends only on that and the suite's seed."""
    assert suite.generate and suite.cosmology and suite.z is not None
    linear = solve_once(suite.cosmology, (suite.z,)).spectrum(suite.z)
    seed = (suite.generate.seed, number)
    recipe = replace(_recipe(suite), velocity_to_distance=_velocity_to_distance(suite))
    matter = None
    if suite.observable in ("Pmm", "Pgm"):
        matter = generate_matter(linear, recipe, seed, suite.generate.matter_nbar)
        if suite.observable == "Pmm":
            return _measure(suite, matter, None, threads)
    galaxies = generate(linear, recipe, seed)
    if not suite.real_space:
        galaxies = to_redshift_space(galaxies, suite.los, recipe.velocity_to_distance)
    return _measure(suite, galaxies, matter, threads)


def _measure_files(suite: Suite, threads: int, path: Path, matter_path: Path | None = None) -> Record:
    """Read and measure one catalogue."""
    assert suite.catalogues
    matter_layout = suite.catalogues.matter
    matter = read_box(suite, matter_path, matter_layout) if matter_path and matter_layout else None
    galaxies = read_box(suite, path, suite.catalogues)
    if suite.catalogues.add_rsd:
        galaxies = to_redshift_space(galaxies, suite.los, _velocity_to_distance(suite))
    with error_context(str(path)):
        return _measure(suite, galaxies, matter, threads)


def empty_measurement(suite: Suite) -> Measurement:
    """Return zeros in the suite's multipoles and bins, for the checks that come before any mock is measured."""
    bins = bin_bounds(_bin_edges(suite))
    ells = _multipoles(suite)
    return Measurement(suite.observable, ells, bins, bins.mean(axis=1), np.zeros((len(ells), len(bins))))


def _generating_task(name: str, suite: Suite, settings: str, threads: int, number: int) -> Task:
    return Task(f"{settings}.{number}", f"{name} {number}", partial(_measure_generated, suite, number, threads))


def plan_generated(name: str, suite: Suite, threads: int) -> tuple[Sequence[Task], int]:
    """Return a task for each mock, and the bytes that one needs."""
    assert suite.generate
    settings = key_of(suite.model_dump(mode="json", exclude={"generate": {"count"}}))
    tasks = LazySequence(suite.generate.count, partial(_generating_task, name, suite, settings, threads))
    recipe = _recipe(suite)
    assert suite.cosmology and suite.z is not None
    if suite.observable != "Pmm" and abs(recipe.b1 - 1) > _MILD_BIAS * (1 + suite.z):
        check_bias(solve_once(suite.cosmology, (suite.z,)).spectrum(suite.z), recipe)
    matter = replace(recipe, nbar=suite.generate.matter_nbar or recipe.nbar)
    made = {"Pmm": [matter], "Pgm": [recipe, matter]}.get(suite.observable, [recipe])
    return tasks, sum(each.memory for each in made) + _estimator_memory(suite, int(max(each.points for each in made)))


def plan_files(suite: Suite, threads: int) -> tuple[list[Task], int]:
    """Return a task for each catalogue, and the bytes that one needs, judged by the first file."""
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

    measured = suite if catalogues.add_rsd else suite.model_copy(update={"z": None})  # otherwise z is only matched
    if suite.z is None:
        suite = suite.model_copy(update={"z": first.z})
    settings = key_of(measured.model_dump(mode="json", exclude={"catalogues": {"files": True, "matter": {"files"}}}))
    tasks: list[Task] = [
        FileTask(settings, str(files[0]), partial(_measure_files, suite, threads, *files), files)
        for files in zip(*paths, strict=True)
    ]
    return tasks, _BYTES_A_POINT * points + _estimator_memory(suite, points)
