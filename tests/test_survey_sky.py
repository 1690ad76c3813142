from dataclasses import replace

import h5py
import numpy as np
import pytest
from astropy.cosmology import Flatw0waCDM

from hpclss import InputError
from hpclss.core import Catalogue, Measurement
from hpclss.formats import lsstypes_output
from hpclss.survey.cut_sky import (
    Selection,
    cut_sky,
    draw_directions,
    draw_randoms,
    healpix_footprint,
    place_survey,
    shuffled_randoms,
    simple_footprint,
)
from hpclss.survey.matching import check_match
from hpclss.survey.points import sample_points
from hpclss.survey.sky import SkyCatalogue, check_degrees, effective_redshift, flat_distances, to_points, unit_vectors

DISTANCES = flat_distances(0.31)
SELECTION = Selection(simple_footprint((-20, 20), (-10, 30)), [0.1, 0.15, 0.2], [2e-4, 1e-3, 5e-4], DISTANCES)


def test_distances_agree_with_astropy():
    z = np.array([0.0, 0.01, 0.5, 3.0])
    distances = flat_distances(0.3, -0.9, 0.3)
    np.testing.assert_allclose(
        distances.distance(z), Flatw0waCDM(100, 0.3, w0=-0.9, wa=0.3).comoving_distance(z).value, atol=1e-3
    )
    np.testing.assert_allclose(distances.redshift(distances.distance(z)), z, atol=1e-9)


def test_points_are_cut_and_weighted():
    columns = np.array([[90, 0, 0.5, 2, 1e-4], [0, -90, 0.4, 1, 3e-4], [0, 0, -1, np.nan, 0], [0, 0, 0.6, 1, 0]])
    points = to_points(SkyCatalogue(*columns.T), DISTANCES, (0.4, 0.6), fkp_power=1e4)
    np.testing.assert_allclose(
        points.positions, DISTANCES.distance([[0.5], [0.4]]) * [[0, 1, 0], [0, 0, -1]], atol=1e-9
    )
    np.testing.assert_allclose(points.weights, [1, 0.25])


def test_mistaken_columns_are_refused():
    sky = draw_randoms(replace(SELECTION, footprint=simple_footprint()), 500, 0)
    check_degrees(sky.ra, sky.dec)
    with pytest.raises(InputError, match="radians"):
        check_degrees(np.radians(sky.ra), np.radians(sky.dec))
    for changes, message in [
        ({"ra": sky.dec, "dec": sky.ra}, "swapped"),
        ({"z": 3e5 * sky.z}, "velocity"),
        ({"weights": np.nan * sky.z}, "weights is NaN"),
        ({"nbar": 1e6 * sky.nbar}, "density"),
        ({"z": sky.z[1:]}, "one length"),
    ]:
        with pytest.raises(InputError, match=message):
            to_points(replace(sky, **changes), DISTANCES, fkp_power=1e4)


def test_a_footprint_in_ring_order():
    footprint = healpix_footprint(2, [0, 47], [0.5, 1])
    np.testing.assert_array_equal(footprint.at(unit_vectors([45, 315, 0], [70, -70, 0])), [0.5, 1, 0])
    with pytest.raises(InputError, match="nside = 2"):
        healpix_footprint(2, [48], [1])


def test_a_mock_and_its_randoms_follow_the_selection():
    rng = np.random.default_rng(0)
    placement = place_survey(SELECTION)
    side = placement.side + 1
    count = int(2e-3 * side**3)
    box = Catalogue(rng.uniform(0, side, (count, 3)), rng.normal(0, 2000, (count, 3)))
    galaxies = cut_sky(box, side, SELECTION, placement, 0.01, 1)
    expected = SELECTION.cumulative()[1][-1]
    assert abs(len(galaxies.z) - expected) < 4 * np.sqrt(expected)
    randoms = draw_randoms(SELECTION, 200_000, 2)
    for name in ("z", "dec", "nbar"):
        values = getattr(galaxies, name)
        assert abs(values.mean() - getattr(randoms, name).mean()) < 4 * values.std() / np.sqrt(len(values))
    weighted = to_points(galaxies, DISTANCES, fkp_power=1e4)
    shuffled = shuffled_randoms(draw_directions(SELECTION.footprint, 200_000, 2), galaxies, SELECTION, 1e4, 3)
    distances = [np.linalg.norm(points.positions, axis=1).round(5) for points in (shuffled, weighted)]
    assert np.isin(*distances).mean() > 0.999
    assert shuffled.weights.mean() == pytest.approx(weighted.weights.mean(), rel=0.01)
    for points in (to_points(randoms, DISTANCES, fkp_power=1e4), shuffled):
        check_match(sample_points(weighted, 50_000), sample_points(points, 50_000))
    z_eff = effective_redshift(to_points(randoms, DISTANCES), DISTANCES)
    assert z_eff == pytest.approx(np.average(randoms.z, weights=randoms.nbar), abs=1e-3)
    with pytest.raises(InputError, match="does not hold"):
        cut_sky(Catalogue(box.positions / 2), side / 2, SELECTION, placement, None, 1)
    with pytest.raises(InputError, match="box has only"):
        cut_sky(Catalogue(box.positions[::4]), side, SELECTION, placement, None, 1)


def test_galaxies_move_along_their_own_line_of_sight():
    selection = Selection(healpix_footprint(1, np.arange(12), np.ones(12)), [0, 0.1], [1e-9, 1e-9], DISTANCES)
    placement = place_survey(selection)
    box = Catalogue(np.array([[60.0, 80.0, 0.0]]), np.array([[500.0, 0.0, 700.0]]))
    moved = to_points(cut_sky(box, 1000, replace(selection, nbar=[2e-9] * 2), placement, 0.01, 0), DISTANCES)
    np.testing.assert_allclose(moved.positions @ placement.axes.T, 1.03 * box.positions, atol=1e-6)


def layout(group):
    """Each data set's name, rank and kind of number, with its value if that is text."""
    entries = {}

    def visit(name, item):
        if isinstance(item, h5py.Dataset):
            entries[name] = item.ndim, item.dtype.kind, np.ravel(item[()]).tolist() if item.dtype.kind == "O" else None

    group.visititems(visit)
    return entries


def test_lsstypes_files_are_laid_out_as_the_library_writes_them(tmp_path, data):
    edges = np.linspace(0, 0.2, 5)
    bins = np.column_stack([edges[:-1], edges[1:]])
    spectrum = Measurement(
        "multipoles", (0, 2, 4), bins, bins.mean(axis=1), np.arange(12.0).reshape(3, 4), np.arange(4), 9.0
    )
    lsstypes_output.write_spectrum(tmp_path / "data120.h5", spectrum, 2.0)
    lsstypes_output.write_covariance(tmp_path / "cov120.h5", np.eye(12), spectrum)
    matrix = np.arange(180.0).reshape(3, 4, 3, 5)
    lsstypes_output.write_window(tmp_path / "window.h5", matrix, edges, spectrum)
    for name in ("data120.h5", "cov120.h5"):
        with h5py.File(tmp_path / name) as ours, h5py.File(data / "formats/lsstypes" / name, locking=False) as theirs:
            assert layout(ours) == layout(theirs)
    with (
        h5py.File(tmp_path / "window.h5") as ours,
        h5py.File(data / "formats/lsstypes/like_spectrum.h5", locking=False) as theirs,
    ):
        assert ours["name"][()] == theirs["window/name"][()]
        assert layout(ours["theory"]) == layout(theirs["window/theory/spectrum"])
        assert ours["value"][5, 7] == matrix[1, 1, 1, 2]
    with h5py.File(tmp_path / "data120.h5") as ours:
        np.testing.assert_array_equal(ours["2/value"], spectrum.poles[1])
        np.testing.assert_array_equal(ours["0/num_shotnoise"][()] / ours["0/norm"], 9.0)
