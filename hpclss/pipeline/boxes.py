"""Tasks that make or read one box, and measure it. Each suite here has its z, nbar and cosmology filled in."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from hpclss.config.suites import VELOCITY, CatalogueLayout, Suite
from hpclss.core import Array, Catalogue, Measurement, Record
from hpclss.cosmology import solve_once
from hpclss.errors import InputError, error_context
from hpclss.formats.catalogues import describe_catalogue, read_catalogue
from hpclss.formats.files import file_stamp, first_readable, matching_files
from hpclss.measure.catalogue import check_catalogue, to_redshift_space
from hpclss.measure.correlation import measure_correlation, plan_correlation
from hpclss.measure.multipoles import bin_bounds
from hpclss.measure.plan import plan_mesh
from hpclss.measure.power import measure_power
from hpclss.mocks import Recipe, generate, generate_matter
from hpclss.pipeline.workspace import Task
from hpclss.store.keys import key_of

_HUBBLE_CONSTANT = 100.0  # km/s per Mpc/h
_BYTES_A_POINT = 64  # as read, as checked, and in redshift space
_LEAST_FILLED = 0.8  # of the box's side, by points that are not too few to tell


def _velocity_to_distance(suite: Suite) -> float:
    assert suite.cosmology and suite.z is not None
    return (1 + suite.z) / (_HUBBLE_CONSTANT * float(solve_once(suite.cosmology, (suite.z,)).expansion_rate[0]))


def _bin_edges(suite: Suite) -> Array:
    """The edges of the bins in which a suite is measured."""
    assert suite.bin_width
    return suite.bin_width * np.arange(suite.bin_count + 1)


def _multipoles(suite: Suite) -> tuple[int, ...]:
    """The multipoles that are measured."""
    return (0,) if suite.real_space else tuple(sorted(set(suite.ells)))


def _recipe(suite: Suite) -> Recipe:
    assert suite.generate and suite.box_size and suite.nbar
    settings = suite.generate
    return Recipe(suite.box_size, suite.nbar, settings.b1, settings.sigma_v, cell_size=settings.cell_size)


def _estimator_memory(suite: Suite, points: int) -> int:
    """Settings that the estimator would refuse raise InputError here."""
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
    given = (catalogue.positions, suite.box_size, _bin_edges(suite), _multipoles(suite), suite.los)
    if suite.observable == "xi":
        result = measure_correlation(*given, weights=catalogue.weights, exact=suite.exact_pairs, threads=threads)
        result = replace(result, modes=None)  # bins of ξ merge by their volumes, not by one mock's pairs
    else:
        result = measure_power(
            *given,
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
    linear, seed = solve_once(suite.cosmology, (suite.z,)).spectrum(suite.z), (suite.generate.seed, number)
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


def _read_box(suite: Suite, path: Path, layout: CatalogueLayout, add_rsd: bool = False) -> Catalogue:
    assert suite.box_size
    catalogue = read_catalogue(
        path, layout, suite.los if add_rsd else None, np.float64 if suite.exact_pairs else np.float32
    )
    with error_context(str(path)):
        catalogue = check_catalogue(catalogue, suite.box_size)
        sample = catalogue.positions[:: 1 + len(catalogue.positions) // 10_000]
        if len(sample) > 100 and (span := np.ptp(sample, axis=0)).min() < _LEAST_FILLED * suite.box_size:
            raise InputError(
                f"the points span only {span.min():.4g} along {'xyz'[span.argmin()]} in a box_size of "
                f"{suite.box_size:g}: is the file truncated, or in other units than Mpc/h?"
            )
    return to_redshift_space(catalogue, suite.los, _velocity_to_distance(suite)) if add_rsd else catalogue


def _measure_files(suite: Suite, threads: int, path: Path, matter_path: Path | None = None) -> Record:
    """Read and measure one catalogue."""
    assert suite.catalogues
    matter_layout = suite.catalogues.matter
    matter = _read_box(suite, matter_path, matter_layout) if matter_path and matter_layout else None
    return _measure(suite, _read_box(suite, path, suite.catalogues, bool(suite.catalogues.add_rsd)), matter, threads)


def empty_measurement(suite: Suite) -> Measurement:
    """Zeros in the suite's multipoles and bins, for the checks that come before any mock is measured."""
    bins, ells = bin_bounds(_bin_edges(suite)), _multipoles(suite)
    return Measurement(suite.observable, ells, bins, bins.mean(axis=1), np.zeros((len(ells), len(bins))))


def plan_generated(name: str, suite: Suite, threads: int) -> tuple[list[Task], int]:
    """One task a mock, and the bytes that one needs."""
    assert suite.generate
    settings = key_of(suite.model_dump(mode="json", exclude={"generate": {"count"}}))
    tasks = [
        Task(key_of(settings, number), f"{name} {number}", partial(_measure_generated, suite, number, threads))
        for number in range(1, suite.generate.count + 1)
    ]
    recipe = _recipe(suite)
    matter = replace(recipe, nbar=suite.generate.matter_nbar or recipe.nbar)
    made = {"Pmm": [matter], "Pgm": [recipe, matter]}.get(suite.observable, [recipe])
    return tasks, sum(each.memory for each in made) + _estimator_memory(suite, int(max(each.points for each in made)))


def plan_files(suite: Suite, threads: int) -> tuple[list[Task], int]:
    """One task a catalogue, and the bytes that one needs, judged by the first file's header."""
    assert suite.catalogues
    catalogues, los = suite.catalogues, suite.los if suite.catalogues.add_rsd else None
    paths = [matching_files(catalogues.files)]
    columns, points = first_readable(paths[0], lambda path: describe_catalogue(path, catalogues, los))
    if catalogues.add_rsd is None and not suite.real_space and set(VELOCITY) & set(columns):
        raise InputError(
            "the catalogues have velocities: set 'catalogues.add_rsd' to true to move them to redshift space (as "
            "EZmock's need), or to false if they are there already (as AbacusHOD's are)"
        )
    if matter := catalogues.matter:
        paths.append(matching_files(matter.files))
        points += first_readable(paths[1], lambda path: describe_catalogue(path, matter))[1]
        if len(paths[0]) != len(paths[1]):
            raise InputError(f"there are {len(paths[0])} catalogues of galaxies, but {len(paths[1])} of matter")

    settings = key_of(suite.model_dump(mode="json", exclude={"catalogues": {"files": True, "matter": {"files"}}}))
    tasks = [
        Task(key_of(settings, *map(file_stamp, files)), str(files[0]), partial(_measure_files, suite, threads, *files))
        for files in zip(*paths, strict=True)
    ]
    return tasks, _BYTES_A_POINT * points + _estimator_memory(suite, points)
