"""Ordinary mistakes with catalogues, through the command line: each gives the clean result or exit status 2."""

import gzip
import io
import os

import h5py
import numpy as np
import pytest
import yaml
from astropy.table import Table
from launch import call

from hpclss.pipeline.suites import boxes, catalogues

BOX = 200.0
RNG = np.random.default_rng(0)
POINTS = np.c_[RNG.uniform(0, BOX, (3000, 3)), RNG.normal(0, 300, (3000, 3))].round(4)
MASS = RNG.uniform(12, 14, (3000, 1)).round(3)
WITH_MASS = np.c_[POINTS[:, :3], MASS, POINTS[:, 3:]]
NAMES = ["x", "y", "z", "vx", "vy", "vz"]
FIDUCIAL = {"h": 0.7, "omega_b": 0.022, "omega_cdm": 0.125, "ln10As": 3.0, "n_s": 0.96}


def text(table, header="", separator=" ", end="\n"):
    buffer = io.StringIO()
    np.savetxt(buffer, table, "%.10g", separator, end)
    return (header + "\n" * bool(header) + buffer.getvalue()).encode()


def astropy(form, table=POINTS, names=NAMES, units=None, **meta):
    def write(path):
        options = {"path": "galaxies", "serialize_meta": True} if form == "hdf5" else {}
        Table(table, names=names, units=units, meta=meta).write(path, format=form, **options)

    return write


def hdf5(datasets, units=None, user_block=0, **header):
    def write(path):
        with h5py.File(path, "w", userblock_size=user_block) as file:
            file.update(datasets)
            file.create_group("Header").attrs.update(header)
            for name, unit in (units or {}).items():
                file[name].attrs["units"] = unit

    return write


def npy(table):
    buffer = io.BytesIO()
    np.save(buffer, table)
    return buffer.getvalue()


def gzipped(write):
    def compress(path):
        write(path)
        path.write_bytes(gzip.compress(path.read_bytes()))

    return compress


def invoke(folder, command, suite):
    settings = {"output": str(folder / "out"), "cosmology": {"fiducial": FIDUCIAL}, "suites": {"boxes": suite}}
    (folder / "analysis.yaml").write_text(yaml.safe_dump(settings))
    return call(command, str(folder / "analysis.yaml"))


def run(folder, command, contents, suite=None, **layout):
    if contents is not None:
        contents(folder / "box1") if callable(contents) else (folder / "box1").write_bytes(contents)
    settings = {"catalogues": {"files": "box*", **layout}, "box_size": BOX, "z": 0.8, "bin_width": 0.05, "k_max": 0.2}
    return invoke(folder, command, settings | (suite or {}))


def spectrum(folder, contents, **layout):
    result = run(folder, "measure", contents, **{"add_rsd": True} | layout)
    assert result.returncode == 0, result.stderr
    return np.loadtxt(folder / "out/suites/boxes/mean.txt")


def refusal(result, name="box1"):
    assert result.returncode == 2, result.stderr
    assert name in result.stderr
    return result.stderr


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return spectrum(tmp_path_factory.mktemp("clean"), text(POINTS))


VECTORS = {"pos": POINTS[:, :3], "vel": POINTS[:, 3:]}
SMALL_UNITS = ["kpc/h"] * 3 + ["m/s"] * 3
SETTLED = {
    "units": text(WITH_MASS, "# x (Mpc/h) y (Mpc/h) z (Mpc/h) logM vx (km/s) vy (km/s) vz (km/s)"),
    "units in a CSV": text(WITH_MASS, "x [Mpc/h],y [Mpc/h],z [Mpc/h],log M (M_sun),vx (km/s),vy (km/s),vz (km/s)", ","),
    "bare units": text(WITH_MASS, "# x Mpc/h y Mpc/h z Mpc/h logM vx km/s vy km/s vz km/s"),
    "empty last column": text(WITH_MASS, "x,y,z,logM,vx,vy,vz,note", ",", ",\n"),
    "empty last column after a tab": text(WITH_MASS, "x\ty\tz\tlog M\tvx\tvy\tvz\tnote", "\t", "\t\n"),
    "separator after each row": text(WITH_MASS, "x;y;z;logM;vx;vy;vz", ";", ";\r\n"),
    "index without a name": text(np.c_[np.arange(3000), POINTS], ",x,y,z,vx,vy,vz", ","),
    "v_x": text(WITH_MASS, "# x y z logM v_x v_y v_z"),
    "letter case": text(WITH_MASS, "POS_X POS_Y POS_Z LOGM Vel_X Vel_Y Vel_Z"),
    "numbered": text(WITH_MASS, "% 1:x 2:y 3:z 4:logM 5:vx 6:vy 7:vz"),
    "a name a line": text(
        WITH_MASS, "\n".join(f"# column {n + 1}: {c}" for n, c in enumerate(["x", "y", "z", "M", "vx", "vy", "vz"]))
    ),
    "settings beside names": text(WITH_MASS, "# x y z log M vx vy vz | seed=3 z=0.8"),
    "a title": text(POINTS, "# Galaxies of the first test box"),
    "EZmock": text(POINTS, "# BOX_SIZE=200 , NUM_GRID=64\n# x(1) y(2) z(3) vx(4) vy(5) vz(6)"),
    "kpc/h and m/s": text(1e3 * POINTS, "# x[kpc/h] y[kpc/h] z[kpc/h] vx[m/s] vy[m/s] vz[m/s]"),
    "a unit for three": text(1e3 * POINTS, "# x y z (h^-1 kpc) vx vy vz (m s^-1)"),
    "units in names": text(1e3 * POINTS, "x_kpc_h y_kpc_h z_kpc_h vx_m_s vy_m_s vz_m_s"),
    "a row of units": text(1e3 * POINTS, "x,y,z,vx,vy,vz\n" + ",".join(SMALL_UNITS), ","),
    "units in a remark": text(1e3 * POINTS, "# Positions in kpc / h, velocities in m/s\n# Box size: 200 Mpc/h"),
    "FITS units": astropy("fits", POINTS * [1, 1, 1, 1e3, 1e3, 1e3], units=["Mpc/h"] * 3 + ["m/s"] * 3),
    "ECSV units": astropy("ascii.ecsv", 1e3 * POINTS, units=SMALL_UNITS, BoxSize=200.0, Redshift=0.8),
    "Astropy's HDF5": astropy("hdf5", 1e3 * POINTS, units=SMALL_UNITS),
    "HDF5 units": hdf5({"pos": 1e3 * POINTS[:, :3], "vel": POINTS[:, 3:]}, {"pos": "ckpc/h"}, BoxSize=2e5),
    "user block": hdf5(VECTORS, user_block=512),
    "gzip": gzip.compress(text(POINTS)),
    "gzipped FITS": gzipped(astropy("fits")),
    "gzipped npy": gzip.compress(npy(POINTS)),
    "CR alone": text(WITH_MASS, "# x y z logM vx vy vz").replace(b"\n", b"\r"),
    "CR alone below a header": text(WITH_MASS, "x,y,z,logM,vx,vy,vz", ",", "\r"),
    "CR alone, gzipped": gzip.compress(text(POINTS, end="\r")),
    "no final newline": text(POINTS).rstrip(),
    "text columns": text(POINTS, "x y z vx vy vz kind note", end=' central "in a void"\n'),
    "a text column without a header": text(POINTS, end=" central\n"),
}


@pytest.mark.parametrize("case", SETTLED)
def test_a_file_that_explains_itself_gives_the_clean_spectrum(tmp_path, clean, case):
    np.testing.assert_allclose(spectrum(tmp_path, SETTLED[case]), clean, rtol=1e-4, atol=0.5)


def test_settings_supply_what_the_file_leaves_open(tmp_path, clean):
    in_mpc = text(np.c_[POINTS[:, :3] / 0.7, POINTS[:, 3:], MASS], "# x[Mpc] y[Mpc] z[Mpc] u v w logM")
    assert "length_unit" in refusal(run(tmp_path, "check", in_mpc, add_rsd=False))
    np.testing.assert_allclose(spectrum(tmp_path, None, length_unit=0.7, columns=NAMES), clean, rtol=1e-4, atol=0.5)


def test_an_hdf5_file_may_be_open_already(tmp_path, clean):
    hdf5(VECTORS)(tmp_path / "box1")
    with h5py.File(tmp_path / "box1"):
        np.testing.assert_allclose(spectrum(tmp_path, None), clean, rtol=1e-4, atol=0.5)


@pytest.mark.parametrize(
    ("contents", "layout"),
    [
        (text(POINTS, "# x y z v_x v_y v_z"), {}),
        (text(POINTS, "# x y z U V W"), {}),
        (text(POINTS[:, :4], "# x y z los"), {}),
        (text(POINTS), {"columns": ["x", "y", "z"]}),
        (astropy("fits", names=["X", "Y", "Z", "PEC1", "PEC2", "PEC3"]), {}),
        (hdf5({"pos": POINTS[:, :3], "motion": POINTS[:, 3:]}), {}),
        (npy(np.rec.fromarrays(POINTS.T, names="x,y,z,xdot,ydot,zdot")), {}),
    ],
    ids=range(7),
)
def test_velocities_of_any_name_need_add_rsd(tmp_path, contents, layout):
    assert "add_rsd" in refusal(run(tmp_path, "check", contents, **layout))


def test_six_unnamed_columns_need_not_be_velocities(tmp_path, clean):
    expected = spectrum(tmp_path, text(POINTS[:, :3]), add_rsd=False)
    with_masses = text(np.c_[POINTS[:, :3], MASS, MASS**2, MASS**3])
    np.testing.assert_array_equal(spectrum(tmp_path, with_masses, add_rsd=False), expected)
    np.testing.assert_array_equal(spectrum(tmp_path, text(POINTS * [1, 1, 1, 0, 0, 1])), clean)


SORTED = POINTS[np.argsort(POINTS[:, 0])]
CENTRED = POINTS - [100, 100, 100, 0, 0, 0]
BALL = (cube := RNG.uniform(-100, 100, (30_000, 3)))[np.linalg.norm(cube, axis=1) < 100]
REFUSED = {
    "too few names": (text(WITH_MASS, "# x y z vx vy vz"), "does not match"),
    "vectors as names": (text(WITH_MASS, "# pos mass vel"), "does not match"),
    "unknown names": (text(POINTS, "# p q r u v w"), "no columns x, y and z"),
    "a mass among unnamed columns": (text(WITH_MASS), "do not look like velocities"),
    "a weight as the sixth of six": (text(np.c_[POINTS[:, :5], 30 * MASS]), "no velocity"),
    "masses and speeds alone": (text(np.c_[POINTS[:, :3], MASS, abs(POINTS[:, 3:])]), "no velocity"),
    "a mass as the fourth of six": (npy(WITH_MASS[:, :6]), "no velocity"),
    "speeds named as velocities": (text(abs(POINTS), "# x y z vx vy vz"), "same sign"),
    "two columns for z": (text(WITH_MASS, "# x y z z_rsd vx vy vz"), "could be"),
    "displaced twice": (text(POINTS, "# x y z_rsd vx vy vz"), "redshift space already"),
    "degrees": (text(POINTS, "# x(deg) y(deg) z vx vy vz"), "one of length"),
    "velocities as lengths": (text(POINTS, "# x y z vx vy vz[Mpc/h]"), "not km/s"),
    "unlabelled m/s": (text(POINTS * [1, 1, 1, 1e3, 1e3, 1e3]), "other units"),
    "unlabelled displacements": (text(POINTS * [1, 1, 1, 0.01, 0.01, 0.01]), "other units"),
    "FITS in Mpc": (astropy("fits", units=["Mpc"] * 3 + ["km/s"] * 3), "length_unit"),
    "EZmock's box": (text(POINTS, "# BOX_SIZE=201 , NUM_GRID=64"), "box size of 201"),
    "a box in Mpc": (text(POINTS, "# BoxSize: 200 Mpc"), "length_unit"),
    "a unit with a factor": (text(POINTS, "# x y z vx vy vz[100 km/s]"), "not km/s"),
    "FITS box": (astropy("fits", BOX_SIZE=250.0), "box size of 250"),
    "ECSV redshift": (astropy("ascii.ecsv", Redshift=0.5), "redshift of 0.5"),
    "HDF5 redshift": (hdf5(VECTORS, Redshift=1.1), "redshift of 1.1"),
    "one chunk": (astropy("fits", NUM_TOT=24000), "part of a box"),
    "brackets": (text(POINTS) + b"(89.03) 1 2 3 4 5\n", "line 3001"),
    "cut within a number": (b"1.2500e+01 1.2500e+01 1.2500e+01\n" * 99 + b"1.2500e+01 1.2500e+01 1.25", "truncated"),
    "written twice": (text(POINTS) * 2, "repeat"),
    "some rows twice": (text(RNG.permutation(np.r_[POINTS, POINTS[:60]])), "repeat"),
    "a lost end": (text(SORTED[:2550]), "truncated"),
    "a short lost end": (text(SORTED[:2910]), "truncated"),
    "a lost slab": (text(POINTS[abs(POINTS[:, 2] - 80) > 5]), "along z"),
    "a sphere": (npy(np.c_[BALL, RNG.normal(0, 300, BALL.shape)]), "no periodic box"),
    "a lost octant": (text(POINTS[POINTS[:, :3].max(axis=1) > 100]), "hole"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_check_names_the_file_and_the_cause(tmp_path, case):
    contents, cause = REFUSED[case]
    layout = {"add_rsd": case != "cut within a number"}
    assert cause in refusal(run(tmp_path, "check", contents, **layout))


def test_columns_must_agree_with_the_header(tmp_path):
    result = run(tmp_path, "check", text(WITH_MASS, "# x y z logM vx vy vz"), add_rsd=True, columns=NAMES)
    assert "the header calls it 'logM'" in refusal(result)


@pytest.mark.parametrize("table", [POINTS, CENTRED], ids=["from 0", "centred"])
@pytest.mark.parametrize("factor", [0.8, 0.9, 0.98, 1.02, 1.1, 1.25])
def test_a_wrong_box_size_is_refused(tmp_path, table, factor):
    result = run(tmp_path, "check", npy(table), {"box_size": factor * BOX}, add_rsd=True)
    assert f"box_size is {factor * BOX:g}" in refusal(result)


@pytest.mark.parametrize(
    "write",
    [text, lambda table: text(table, end="\r"), npy, lambda table: hdf5({"points": table})],
    ids=["text", "CR", "npy", "hdf5"],
)
def test_a_large_file_is_sampled_by_check_and_read_whole_when_measured(tmp_path, monkeypatch, write):
    monkeypatch.setattr(catalogues, "_BYTES_EXAMINED", 0)
    table = np.sort(np.random.default_rng(1).uniform(0, BOX, (6000, 3)).view("f8,f8,f8"), axis=0).view(float)
    assert run(tmp_path, "check", write(table)).returncode == 0
    assert "truncated" in refusal(run(tmp_path, "check", write(table[:5100])))
    assert "repeat" in refusal(run(tmp_path, "measure", write(np.r_[table, table])))


def test_a_catalogue_is_known_by_its_contents(tmp_path, clean, monkeypatch):
    path = tmp_path / "box1"
    other = spectrum(tmp_path, npy(POINTS[:, [2, 1, 0, 5, 4, 3]].copy(order="C")))
    before = path.stat()
    path.write_bytes(npy(POINTS))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert not np.allclose(other, clean, atol=10)
    np.testing.assert_allclose(spectrum(tmp_path, None), clean, rtol=1e-4, atol=0.5)

    monkeypatch.setattr(boxes, "read_box", lambda *_: pytest.fail("it was measured again"))
    path.rename(tmp_path / "box7")
    (tmp_path / "box7").touch()
    np.testing.assert_allclose(spectrum(tmp_path, None), clean, rtol=1e-4, atol=0.5)


def test_a_later_file_is_examined_too(tmp_path):
    (tmp_path / "box2").write_bytes(text(POINTS[:, :3], "# z = 1.1"))
    for command in ("check", "measure"):
        assert "redshift of 1.1" in refusal(
            run(tmp_path, command, text(POINTS[:, :3], "# z = 0.8"), {"z": None}), "box2"
        )


def test_points_may_stray_from_the_box_but_not_along_another_line_of_sight(tmp_path):
    displaced = POINTS[:, :3] + POINTS[:, 3:] * [0.02, 0, 0]
    assert run(tmp_path, "check", npy(displaced), {"los": "x"}).returncode == 0
    assert "'los' is z" in refusal(run(tmp_path, "check", None))
    assert run(tmp_path, "check", npy(POINTS[:, :3] + 0.02 * POINTS[:, 3:])).returncode == 0


def test_satellites_may_share_a_position_and_rows_may_coincide(tmp_path):
    rng = np.random.default_rng(2)
    hosts = POINTS[rng.integers(3000, size=900)]
    moving = np.c_[POINTS[:900, :3], rng.normal(0, 500, (900, 3))]
    for table in (np.r_[POINTS, moving], np.r_[POINTS, hosts][:, :3], np.r_[POINTS, POINTS[:3]]):
        assert run(tmp_path, "check", npy(table), add_rsd=False).returncode == 0
    for copies in (POINTS[:60], POINTS, rng.permutation(POINTS)[:900]):
        assert "repeat" in refusal(run(tmp_path, "check", npy(np.r_[POINTS, copies][:, :3])))
    assert run(tmp_path, "check", None, allow_repeats=True).returncode == 0


def test_a_lattice_fills_its_box(tmp_path):
    assert run(tmp_path, "check", npy(np.indices((20,) * 3).reshape(3, -1).T * 10.0)).returncode == 0


def test_public_catalogues_pass_in_their_own_boxes_only(tmp_path, data):
    abacus, n_body = data / "formats/abacus/ELGs.dat", data / "catalogues/F_mock_real-space.h5"
    assert run(tmp_path, "check", None, {"box_size": 32}, files=str(abacus), add_rsd=False).returncode == 0
    assert run(tmp_path, "check", None, {"box_size": 1100}, files=str(n_body)).returncode == 0
    for box_size in (1095, 1105):
        refusal(run(tmp_path, "check", None, {"box_size": box_size}, files=str(n_body)), n_body.name)


@pytest.mark.parametrize(("b1", "status"), [(2.3, 0), (3, 2), (4, 2)])
def test_a_bias_that_the_generator_cannot_give_is_refused(tmp_path, b1, status):
    suite = {"generate": {"count": 1, "seed": 1, "b1": b1}, "box_size": 400, "z": 0.8, "nbar": 1e-3}
    result = invoke(tmp_path, "check", suite | {"bin_width": 0.05, "k_max": 0.2})
    assert result.returncode == status
    assert (f"b1 = {b1} is beyond" in result.stderr) == bool(status)
