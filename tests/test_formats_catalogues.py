"""Catalogue files, written by the libraries that users write them with."""

import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from hpclss.errors import InputError
from hpclss.formats.catalogues import open_catalogue
from hpclss.formats.catalogues.box import read_catalogue
from hpclss.formats.catalogues.layout import CatalogueLayout

NAMES = ["x", "y", "z", "vx", "vy", "vz"]
POINTS = np.random.default_rng(0).uniform(-500, 500, (40_000, 6))  # several of the pieces in which files are read
RECORDS = np.rec.fromarrays(POINTS.T, names=NAMES)


def read(path, los="z", **layout):
    return read_catalogue(path, CatalogueLayout(**layout), los, np.float64)


def save_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


def save_hdf5(path, datasets):
    with h5py.File(path, "w") as file:
        file.create_group("Header").attrs["BoxSize"] = 1000
        file.update(datasets)


WRITERS = {
    "ezmock": lambda path: np.savetxt(path, POINTS, header="BOX_SIZE=1000, NUM_GRID=256"),
    "csv": lambda path: np.savetxt(
        path, POINTS[:, ::-1], "%.17g", ",", "\r\n", "\ufeffvz,vy,vx,z,y,x", comments="", encoding="utf-8"
    ),
    "aligned": lambda path: np.savetxt(path, POINTS, "%26.17f", "\t"),
    "ecsv": lambda path: Table({"kind": ["cen"] * len(POINTS)} | dict(zip(NAMES, POINTS.T, strict=True))).write(
        path, format="ascii.ecsv"
    ),
    "npy": lambda path: save_npy(path, POINTS),
    "npy records": lambda path: save_npy(path, RECORDS),
    "hdf5 compound": lambda path: save_hdf5(path, {"galaxies": RECORDS}),
    "hdf5 columns": lambda path: save_hdf5(path, {f"data/{name}": RECORDS[name] for name in NAMES}),
    "hdf5 vectors": lambda path: save_hdf5(path, {"Position": POINTS[:, :3], "Velocity": POINTS[:, 3:]}),
    "fits": lambda path: Table(POINTS, names=[name.upper() for name in NAMES]).write(path, format="fits"),
    "fits vectors": lambda path: Table({"pos": POINTS[:, :3], "vel": POINTS[:, 3:]}).write(path, format="fits"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_is_read_whole_and_refused_when_truncated(tmp_path, kind):
    WRITERS[kind](path := tmp_path / "box")
    catalogue = read(path)
    np.testing.assert_allclose(catalogue.positions, POINTS[:, :3], rtol=1e-15, atol=1e-16)
    np.testing.assert_allclose(catalogue.velocities[:, 2], POINTS[:, 5], rtol=1e-15, atol=1e-16)
    with open_catalogue(path) as file:
        assert file.rows == pytest.approx(len(POINTS), rel=0.05)

    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2].rsplit(b"\n", 1)[0][:-70])
    with pytest.raises(InputError, match=r"box: .*truncated"):
        read(path)


def test_the_scanner_agrees_with_python_on_every_spelling(tmp_path):
    rng = np.random.default_rng(1)
    values = rng.standard_normal(6000) * 10.0 ** rng.integers(-30, 30, 6000)
    fields = [
        format(value, f"{rng.choice(['', '+'])}.{rng.integers(0, 30)}{rng.choice(list('efgE'))}") for value in values
    ]
    fields += ["1e-250", ".5", "5.", "-0", "00000000012", "12345678", "nan", "-inf", "1234567812345678.12345678"]
    text = "".join(f"{' '.join(fields[at : at + 3])}\n" for at in range(0, len(fields), 3))
    (path := tmp_path / "box").write_text(text + '\n# a comment\n1D2 "3" 1.5d-101  # another\n')
    np.testing.assert_allclose(read(path, None).positions.ravel(), [*map(float, fields), 100, 3, 1.5e-101], rtol=2e-15)


def test_rows_much_shorter_than_the_first_are_all_read(tmp_path):
    (path := tmp_path / "box").write_text(f"{1:60} {2:60} {3:60}\n" * 1000 + "1 2 3\n" * 400_000)
    np.testing.assert_array_equal(read(path, None).positions, np.tile([1, 2, 3], (401_000, 1)))


@pytest.mark.parametrize("row", ["1 2", "1 2 3 4", "1 2 x", "1 2-3", "1 . 3", "1 2e 3", "1,5 2,5 3,5", "1 2 3\0"])
def test_a_damaged_row_is_named(tmp_path, row):
    (path := tmp_path / "box").write_text("# x y z\n" + "1.0 2.0 3.0\n" * 50_000 + f"\n{row}\n1 2 3\n")
    with pytest.raises(InputError, match="box: line 50003"):
        read(path, None)


def test_columns_by_order_or_by_name(tmp_path):
    np.savetxt(text := tmp_path / "box.txt", POINTS[:50])
    by_order = read(text, "x", columns=["_", "z", "y", "x", "weight", "vx"])
    np.testing.assert_allclose(by_order.positions, POINTS[:50, 3:0:-1])
    np.testing.assert_allclose(np.c_[by_order.weights, by_order.velocities[:, 0]], POINTS[:50, 4:])

    tables = [Table({"r": POINTS[:size, :3], "mass": np.arange(size)}) for size in (5, 9)]
    units = [fits.BinTableHDU(table, name=name) for table, name in zip(tables, ("HALOS", "GALAXIES"), strict=True)]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto(path := tmp_path / "box.fits")
    by_name = read(path, None, dataset="galaxies", columns={"position": "r", "weight": "mass"})
    np.testing.assert_array_equal(np.c_[by_name.positions, by_name.weights], np.c_[POINTS[:9, :3], np.arange(9)])


@pytest.mark.parametrize(
    ("datasets", "layout", "cause"),
    [
        ({"a": RECORDS, "b": RECORDS}, {}, "choose one with 'dataset'"),
        ({"galaxies": RECORDS}, {"dataset": "galaxy"}, "did you mean 'galaxies'"),
        ({"galaxies": RECORDS}, {"columns": {"x": "xx", "y": "y", "z": "z"}}, "no column 'xx'"),
        ({"ra": POINTS[:, 0], "dec": POINTS[:, 1]}, {}, "no columns x, y and z"),
        ({"points": POINTS[:, :4]}, {}, "4 unnamed columns"),
        ({"points": POINTS[:, :3]}, {}, "no column vz"),
        ({"points": POINTS.T}, {}, "a row for each point"),
        ({"pos": POINTS[:, :3], "vz": POINTS[:5, 5]}, {}, "differ in length"),
        ({}, {}, "empty"),
    ],
)
def test_unclear_columns_are_refused(tmp_path, datasets, layout, cause):
    save_hdf5(path := tmp_path / "box.h5", datasets)
    with pytest.raises(InputError, match=cause):
        read(path, **layout)


def test_public_samples(data):
    path = data / "formats/abacus/ELGs.dat"
    table = Table.read(path, format="ascii.ecsv")
    np.testing.assert_allclose(read(path).positions, np.c_[table["x"], table["y"], table["z"]], rtol=1e-15)
    assert read(data / "catalogues/F_mock_real-space.h5", None).positions.shape == (140_008, 3)


@pytest.mark.parametrize(
    "header",
    ["z,y,x\nMpc/h,Mpc/h,Mpc/h", "# Columns: z [Mpc/h] y [Mpc/h] x [Mpc/h]", "# z(1) y(2) x(3)\n# a=1 b=2 c=3"],
)
def test_names_are_found_among_units_and_settings(tmp_path, header):
    (path := tmp_path / "box").write_text(f"{header}\n1 2 3\n")
    np.testing.assert_array_equal(read(path, None).positions, [[3, 2, 1]])


def test_a_column_named_weight_is_used_unless_columns_leaves_it_out(tmp_path):
    (path := tmp_path / "points.csv").write_text("x,y,z,WEIGHT\n1,2,3,0.5\n")
    assert read(path, los=None).weights.tolist() == [0.5]
    assert read(path, los=None, columns=["x", "y", "z"]).weights is None
