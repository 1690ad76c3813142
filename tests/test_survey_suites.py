"""Suites on the sky: from a parameter file to spectra, a window, a covariance and a fit."""

import re
from dataclasses import replace

import numpy as np
import pytest
import yaml
from astropy.io import fits
from launch import call

import hpclss
from hpclss.config.load import load_analysis
from hpclss.core import LinearSpectrum, Measurement
from hpclss.errors import InputError
from hpclss.formats.expressions import checked_expression, evaluate
from hpclss.formats.layout import Layout
from hpclss.formats.matrix import read_covariance
from hpclss.formats.spectra import read_measurement
from hpclss.formats.window import read_window_matrix
from hpclss.pipeline.inputs.tracers import check_inputs
from hpclss.pipeline.plan import plan
from hpclss.pipeline.stages import run_measure
from hpclss.pipeline.status import stage_states
from hpclss.pipeline.suites.measuring import measure
from hpclss.pipeline.suites.mock_sets import plan_suites
from hpclss.pipeline.suites.surveys import tasks
from hpclss.pipeline.suites.surveys.base import distances_of
from hpclss.runner.folder import stored_results
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import SerialExecutor
from hpclss.survey.cut_sky import Selection, draw_randoms, simple_footprint
from hpclss.survey.patches import combine_spectra, combine_windows
from hpclss.survey.points import Points
from hpclss.survey.sky import flat_distances, unit_vectors
from hpclss.survey.smoothing import smooth_spectrum
from hpclss.survey.window import for_fit, survey_window
from hpclss.theory.geometry import through_matrix

FIDUCIAL = {"h": 0.6736, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10As": 3.0364, "n_s": 0.9649}
NZ = [[0.10, 6e-4], [0.16, 4e-4]]
CAPS = {"NGC": (150, 200), "SGC": (-20, 20)}
BINS = {"bin_width": 0.02, "k_max": 0.12}
GENERATED = {
    "generate": {"count": 3, "seed": 1, "b1": 1.5},
    "box_size": 480,
    "cut_sky": {"footprint": {"ra": [150, 200], "dec": [-25, 25]}, "nz": NZ, "randoms": 8},
    **BINS,
}


def settings(suite, **tracer):
    own = {"z": 0.13, "nbar": 5e-4, "data": {"suite": "sky", "select": 1}, "covariance": {"survey": True}}
    return {
        "cosmology": {"fiducial": FIDUCIAL, "vary": {"ln10As": {"uniform": [1.0, 5.0]}}},
        "suites": {"sky": suite},
        "tracers": {"BGS": own | {"range": [0.02, 0.12]} | tracer},
    }


def columns_of(ra, count, seed):
    """Unclustered objects with DESI's columns, some of them beyond the redshifts that are kept."""
    selection = Selection(simple_footprint(ra, (-25, 25)), [0.09, 0.17], [6e-4, 4e-4], flat_distances(0.31))
    sky = draw_randoms(selection, count, seed)
    weight = np.random.default_rng(seed).uniform(0.8, 1.4, count)
    return {
        "RA": sky.ra,
        "DEC": sky.dec,
        "Z": sky.z,
        "WEIGHT": weight,
        "NX": sky.nbar,
        "WEIGHT_FKP": 1 / (1 + 7000 * sky.nbar),
    }


def points_of(distances, *tables):
    each = {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}
    each = {key: values[(each["Z"] >= 0.1) & (each["Z"] < 0.16)] for key, values in each.items()}
    positions = distances.distance(each["Z"])[:, None] * unit_vectors(each["RA"], each["DEC"])
    return Points(positions, each["WEIGHT"] * each["WEIGHT_FKP"])


def write(path, columns):
    fits.BinTableHDU(np.rec.fromarrays(list(columns.values()), names=list(columns))).writeto(path, overwrite=True)


@pytest.fixture(scope="module")
def tables():
    return {
        f"{cap}_{name}": columns_of(ra, count, 10 * index + seed)
        for index, (cap, ra) in enumerate(CAPS.items())
        for seed, (name, count) in enumerate({"dat": 4000, "0.ran": 12_000, "1.ran": 12_000}.items())
    }


def survey_in(folder, tables, caps=("NGC",), **changes):
    for name, columns in tables.items():
        write(folder / f"{name}.fits", columns)
    caps = {
        cap: {
            "galaxies": {"files": f"{folder}/{cap}_dat*.fits"},
            "randoms": {"files": f"{folder}/{cap}_*.ran.fits"},
        }
        for cap in caps
    }
    return {"survey": {"caps": caps, "z_range": [0.1, 0.16], **changes}, **BINS}


def first_mock(suite):
    """The spectrum of the first cap of a suite's first mock, without its window."""
    return plan_suites(load_analysis(settings(suite)))["sky"].tasks[1].compute()["spectra"][0]


def refusal(folder, analysis, *overrides, command="run"):
    """What the command line says of an analysis, which it must refuse."""
    (folder / "analysis.yaml").write_text(yaml.safe_dump(analysis))
    result = call(command, "analysis.yaml", "--output", "out", *(f"--set={each}" for each in overrides), cwd=folder)
    assert result.returncode == 2
    return " ".join(result.stderr.split())


def test_weights_are_arithmetic_and_never_code():
    columns = {"A": np.array([2.0, 3.0]), "B": np.array([1.0, 5.0])}
    assert evaluate("-A * (B + 1.5 - 1) / 2", columns).tolist() == [-1.5, -8.25]
    for expression in ("abs(A)", "A.real", "A ** 2", "A[0]", "'A'", "A *", "", "A if B else 1"):
        with pytest.raises(ValueError, match="may hold only"):
            checked_expression(expression)


def test_the_covariances_spectrum_is_smooth_and_never_negative():
    k = np.arange(0.005, 0.2, 0.01)
    linear = LinearSpectrum(k, 300 / k, f=0.8)
    b, f = 2.0, 0.8
    kaiser = np.outer([b**2 + 2 * b * f / 3 + f**2 / 5, 4 * b * f / 3 + 4 * f**2 / 7, 8 * f**2 / 35], linear.p)
    bands = through_matrix(k, 0.8 * np.eye(60).reshape(3, 20, 3, 20))
    data = Measurement("multipoles", (0, 2, 4), np.add.outer(k, [-0.005, 0.005]), k, 0.8 * kaiser, 1e6 * k**2, 3000)
    np.testing.assert_allclose(smooth_spectrum(data, bands, linear), kaiser, rtol=0.01)
    noisy = replace(data, poles=data.poles * np.array([[1], [-0.3], [100]]))
    legendre = np.polynomial.legendre.legvander(np.linspace(0, 1, 11), 4)[:, ::2]
    assert (legendre @ noisy.poles).min() < 0 < (legendre @ smooth_spectrum(noisy, bands, linear)).min()


def test_files_give_the_spectrum_of_their_points(tmp_path, tables):
    distances = distances_of(load_analysis(settings(GENERATED)).cosmology.fiducial)
    assert distances.distance(0.16) == pytest.approx(flat_distances(0.14237 / 0.6736**2).distance(0.16), rel=1e-4)

    galaxies = points_of(distances, tables["NGC_dat"])
    randoms = points_of(distances, tables["NGC_0.ran"], tables["NGC_1.ran"])
    expected = hpclss.measure_survey(galaxies.positions, randoms, 0.02 * np.arange(7), weights=galaxies.weights)
    for changes in ({}, {"fkp_power": 7000}):
        spectrum = first_mock(survey_in(tmp_path, tables, **changes))
        assert spectrum["norm"] == pytest.approx(expected.norm)
        np.testing.assert_allclose(spectrum["poles"], expected.poles, atol=1e-4 * expected.shot_noise)


def test_boss_columns_are_known_and_ebosss_are_not_taken_for_them(tmp_path, tables):
    galaxies = dict(tables["NGC_dat"])
    systematics = galaxies.pop("WEIGHT")
    galaxies |= {"WEIGHT_SYSTOT": systematics, "WEIGHT_CP": np.full(4000, 2.0), "WEIGHT_NOZ": np.full(4000, 3.0)}
    randoms = {key: values for key, values in tables["NGC_0.ran"].items() if key != "WEIGHT"}
    spectrum = first_mock(survey_in(tmp_path, {"NGC_dat": galaxies, "NGC_0.ran": randoms}))
    kept = (galaxies["Z"] >= 0.1) & (galaxies["Z"] < 0.16)
    assert spectrum["weight"] == pytest.approx(np.sum((4 * systematics * galaxies["WEIGHT_FKP"])[kept]))
    with pytest.raises(InputError, match="for eBOSS"):
        first_mock(survey_in(tmp_path, {"NGC_0.ran": galaxies}))


def test_shared_randoms_are_painted_once(tmp_path, tables, monkeypatch):
    suite = survey_in(tmp_path, tables | {"NGC_dat2": columns_of(CAPS["NGC"], 4000, 99)})
    calls = []
    paint = tasks.paint_together
    monkeypatch.setattr(tasks, "paint_together", lambda *args, **kwargs: calls.append(1) or paint(*args, **kwargs))
    planned = plan_suites(load_analysis(settings(suite, data={"suite": "sky"})))["sky"]
    first, second = (task.compute()["spectra"][0] for task in planned.tasks.values())
    assert len(calls) == 1
    assert first["weight"] != second["weight"]


def test_mocks_with_their_own_randoms_share_their_modes(tmp_path, tables):
    suite = survey_in(tmp_path, tables | {"NGC_dat2": columns_of(CAPS["NGC"], 4000, 99)}, own_randoms=True)
    planned = plan_suites(load_analysis(settings(suite, data={"suite": "sky"})))["sky"]
    first, second = (task.compute()["spectra"][0] for task in planned.tasks.values())
    assert np.array_equal(first["modes"], second["modes"])
    for spectrum, name in ((first, "NGC_0.ran"), (second, "NGC_1.ran")):
        own = tables[name]
        weight = np.sum((own["WEIGHT"] * own["WEIGHT_FKP"])[(own["Z"] >= 0.1) & (own["Z"] < 0.16)])
        assert spectrum["alpha"] == pytest.approx(spectrum["weight"] / weight)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("NGC_dat", lambda c: c | {"RA": np.radians(c["RA"]), "DEC": np.radians(c["DEC"])}, "radians"),
        ("NGC_dat", lambda c: c | {"RA": c["DEC"], "DEC": c["RA"]}, "swapped"),
        ("NGC_dat", lambda c: c | {"RA": c["RA"] + 30}, "another footprint"),
        ("NGC_dat", lambda c: c | {"Z": 0.1 + (c["Z"] - 0.09) / 4}, r"another n\(z\)"),
        ("NGC_dat", lambda c: c | {"Z": c["Z"] + 1}, "none of its 4000 redshifts"),
        ("NGC_dat", lambda c: c | {"WEIGHT": np.where(c["RA"] < 151, np.nan, 1)}, "NGC_dat.*NaN"),
        ("NGC_dat", lambda c: {key: c[key] for key in c if key != "WEIGHT_FKP"}, "only the randoms"),
        ("NGC_dat", lambda c: {key.replace("DEC", "DECL"): c[key] for key in c}, "did you mean 'DECL'"),
        ("NGC_0.ran", lambda c: c | {"RA": np.radians(c["RA"]), "DEC": np.radians(c["DEC"])}, "NGC_0.ran.*radians"),
        ("NGC_0.ran", lambda c: c | {"RA": c["DEC"], "DEC": c["RA"]}, "NGC_0.ran.*swapped"),
        ("NGC_0.ran", lambda c: c | {"WEIGHT": np.where(c["RA"] < 151, np.nan, 1)}, "NGC_0.ran.*NaN"),
        ("NGC_0.ran", lambda c: {key: c[key][:2000] for key in c}, "too few randoms"),
    ],
)
def test_bad_catalogues_are_refused(tmp_path, tables, name, change, cause):
    files = {each: tables[each] for each in ("NGC_dat", "NGC_0.ran")} | {name: change(tables[name])}
    assert re.search(cause, refusal(tmp_path, settings(survey_in(tmp_path, files) | {"bin_width": 0.01})))


def test_a_mesh_too_large_for_a_surveys_files_is_refused(tmp_path, tables):
    analysis = settings(survey_in(tmp_path, tables))
    assert re.search("mesh of .* memory", refusal(tmp_path, analysis, "suites.sky.k_max=100", command="check"))


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("suites.sky.box_size=300", "does not hold the survey, which needs a side of"),
        ("suites.sky.k_max=100", "mesh of .* memory"),
        ("suites.sky.cut_sky.nz=[[0.1, 5000], [0.16, 9000]]", "not counts"),
        ("suites.sky.cut_sky.z_range=[0.1, 0.3]", "covers only"),
        ("suites.sky.mesh=64", "does not apply with 'cut_sky'"),
        ("tracers.BGS.window={multipoles: w.txt}", "brings its own"),
        ("tracers.BGS.covariance={gaussian: {volume: 1.0e8}}", "give 'survey: true'"),
    ],
)
def test_bad_settings_are_refused_before_any_mock(tmp_path, override, cause):
    assert re.search(cause, refusal(tmp_path, settings(GENERATED), override, command="check"))


def with_cross(first, second, **cross):
    """Two tracers and their cross-spectrum, of which only that is fitted."""
    analysis = settings(first)
    analysis["suites"] |= {"other": second | {"same_mocks_as": "sky"}, "both": {"of": ["sky", "other"], **BINS}}
    tracer = analysis["tracers"].pop("BGS")
    for name, suite in {"A": "sky", "B": "other", "AB": "both"}.items():
        analysis["tracers"][name] = tracer | {"data": {"suite": suite, "select": 1}, "covariance": {"suite": suite}}
    analysis["tracers"]["AB"] |= {"cross": ["A", "B"]} | cross
    return analysis


@pytest.mark.parametrize("shared", [False, True])
def test_the_cross_spectrum_of_two_surveys_files(tmp_path, tables, shared):
    (tmp_path / "other").mkdir()
    first = survey_in(tmp_path, tables)
    others = {"NGC_dat": columns_of(CAPS["NGC"], 3000, 50), "NGC_0.ran": columns_of(CAPS["NGC"], 15_000, 51)}
    second = survey_in(tmp_path / "other", others)
    if shared:
        second["survey"]["caps"]["NGC"]["randoms"] = first["survey"]["caps"]["NGC"]["randoms"]
    analysis = load_analysis(with_cross(first, second) | {"tracers": {}})
    spectrum = plan_suites(analysis)["both"].tasks[1].compute()["spectra"][0]

    distances = distances_of(analysis.cosmology.fiducial)
    galaxies = points_of(distances, tables["NGC_dat"])
    expected = hpclss.measure_survey(
        galaxies.positions,
        points_of(distances, tables["NGC_0.ran"], tables["NGC_1.ran"]),
        0.02 * np.arange(7),
        weights=galaxies.weights,
        other=points_of(distances, others["NGC_dat"]),
        other_randoms=None if shared else points_of(distances, others["NGC_0.ran"]),
    )
    assert (spectrum["shot_noise"] > 0) == shared
    np.testing.assert_allclose(spectrum["poles"], expected.poles, atol=1e-3 * np.abs(expected.poles).max())


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("suites.other.cut_sky.nz=[[0.05, 1.0e-3], [0.09, 1.0e-3]]", "no redshifts in common"),
        ("suites.other.cut_sky.shuffled=true", "differ in their integral constraints"),
        ("suites.other.cut_sky.footprint.ra=[0, 50]", "does not hold the survey"),
        ("suites.other.cut_sky=null", "paired only with another that has it"),
        ("suites.both.of=sky", "only the cross-spectrum with another survey"),
        ("suites.both.mesh=64", "does not apply to the cross-spectrum"),
        ("tracers.AB.covariance={survey: true, suite: null}", "no Gaussian covariance"),
        ("tracers.AB.cross=null", "needs 'cross'"),
    ],
)
def test_bad_cross_spectra_are_refused(tmp_path, override, cause):
    assert cause in refusal(tmp_path, with_cross(GENERATED, GENERATED), override, command="check")


@pytest.mark.slow
def test_two_tracers_and_their_cross_spectrum_are_fitted_together(tmp_path):
    first = GENERATED | {"generate": {"count": 50, "seed": 1, "b1": 1.8}, "box_size": 600}
    second = first | {"generate": first["generate"] | {"b1": 1.2}}
    second["cut_sky"] = first["cut_sky"] | {"footprint": {"ra": [160, 205], "dec": [-20, 25]}}
    analysis = with_cross(first, second) | {"output": str(tmp_path), "sampler": {"seed": 1, "runs": 1}}
    for suite in analysis["suites"].values():
        suite["bin_width"] = 0.01
    for tracer in analysis["tracers"].values():
        tracer |= {"data": {"suite": tracer["data"]["suite"]}, "ells": [0]}
    result = hpclss.run(analysis)
    assert result.parameters["A.b1"]["mean"] > result.parameters["B.b1"]["mean"]
    assert {"footprint.pdf", "window.pdf"} <= {path.name for path in (tmp_path / "report").iterdir()}

    # On large scales the cross-spectrum is the geometric mean of the two tracers', once each has its window taken out.
    measured = measure(load_analysis(analysis), Runner(cache=stored_results(tmp_path), quiet=True))
    amplitudes = {}
    for name, mocks in measured.mocks.items():
        bands = measured.sets[name].geometry.bands
        response = bands.matrix[0, 2:8, 0] @ (1 / (0.02 + np.ravel(bands.k)))
        amplitudes[name] = np.mean([mock.poles[0, 2:8] / response for mock in mocks.values()])
    assert amplitudes["both"] == pytest.approx(np.sqrt(amplitudes["sky"] * amplitudes["other"]), rel=0.06)


def test_a_footprint_file_says_its_resolution(tmp_path):
    completeness = simple_footprint((150, 200), (-25, 25)).completeness
    pixels = np.flatnonzero(completeness)
    path = tmp_path / "map.txt"
    np.savetxt(path, np.column_stack([pixels, completeness[pixels]]), header="nside=64, nest=True")
    from_file = load_analysis(settings(GENERATED), [f"suites.sky.cut_sky.footprint={{file: {path}}}"])
    expected = plan_suites(load_analysis(settings(GENERATED)))["sky"]
    assert plan_suites(from_file)["sky"].tasks[1].key == expected.tasks[1].key
    with pytest.raises(InputError, match="its header says nside=64"):
        check_inputs(load_analysis(settings(GENERATED), [f"suites.sky.cut_sky.footprint={{file: {path}, nside: 128}}"]))


@pytest.mark.slow
def test_caps_are_combined_exported_and_resumed(tmp_path, tables, monkeypatch):
    analysis = load_analysis(settings(survey_in(tmp_path, tables, CAPS)), output=tmp_path / "out")
    measured = measure(analysis, Runner(quiet=True))
    geometry = measured.sets["sky"].geometry
    spectra, windows = [], []
    for cap in CAPS:
        alone = load_analysis(settings(survey_in(tmp_path, {}, [cap])))
        compute = plan_suites(alone)["sky"].tasks[1].compute
        measurer = compute.func.__self__
        spectra.append(measurer.measure_cap(*compute.args, 0)[1])
        windows.append(survey_window(measurer.randoms(0)[0], spectra[-1], "radial"))
    data, bands = for_fit(combine_windows(windows, spectra), combine_spectra(spectra))
    mock = measured.mocks["sky"][1]
    np.testing.assert_allclose(mock.poles, data.poles, atol=0.02 * data.shot_noise)
    np.testing.assert_allclose(geometry.bands.matrix.sum(axis=3), bands.matrix.sum(axis=3), atol=0.05)
    assert 0.125 < mock.z < 0.14
    assert np.mean(mock.poles.ravel() ** 2 / geometry.covariance.diagonal()) < 3  # the galaxies are unclustered
    with pytest.raises(InputError, match=f"it is at z = {mock.z:g}"):
        measured.inputs(load_analysis(settings(survey_in(tmp_path, {}, CAPS), z=0.105)))

    analysis = load_analysis({**settings(survey_in(tmp_path, {}, CAPS)), "tracers": {}}, output=tmp_path / "out")
    run_measure(analysis, SerialExecutor(), with_covariances=True)
    folder = tmp_path / "out/suites/sky"
    np.testing.assert_allclose(read_measurement(folder / "spectrum.h5", Layout()).poles, mock.poles)
    np.testing.assert_allclose(read_covariance(folder / "gaussian_covariance.h5").matrix, geometry.covariance)
    np.testing.assert_allclose(read_window_matrix(folder / "window.h5").matrix.ravel(), geometry.bands.matrix.ravel())
    monkeypatch.delattr(tasks, "measure_galaxies")
    run_measure(analysis, SerialExecutor(), with_covariances=True)
    assert not (tmp_path / "out/previous").exists()
    assert stage_states(analysis) == {"mocks": "done", "windows": "done"}
    write(tmp_path / "NGC_1.ran.fits", columns_of(CAPS["NGC"], 12_000, 77))
    assert stage_states(analysis) == {"mocks": "stale", "windows": "stale"}


@pytest.mark.slow
def test_a_users_boxes_are_cut_as_generated_ones_are(tmp_path):
    planned = plan_suites(load_analysis(settings(GENERATED), ["suites.sky.cut_sky.shuffled=true"]))["sky"].tasks[1]
    box = planned.compute.func.__self__.surveys[0].box(*planned.compute.args[0])
    np.save(tmp_path / "box1.npy", np.hstack([box.positions, box.velocities]))
    suite = {key: value for key, value in GENERATED.items() if key != "generate"}
    suite["catalogues"] = {"files": f"{tmp_path}/box*.npy", "add_rsd": True}
    suite["cut_sky"] = suite["cut_sky"] | {"shuffled": True}
    np.testing.assert_allclose(first_mock(suite)["poles"], planned.compute()["spectra"][0]["poles"], rtol=1e-5)


@pytest.mark.slow
def test_one_window_serves_mocks_of_any_normalisation():
    planned = measure(load_analysis(settings(GENERATED)), Runner(quiet=True)).sets["sky"]
    record = planned.tasks[1].compute()
    spectrum = record["spectra"][0]
    halved = {key: spectrum[key] / 2 for key in ("poles", "shot_noise", "random_shot_noise")}
    other = {"spectra": [spectrum | halved | {"norm": 2 * spectrum["norm"]}]}
    np.testing.assert_allclose(planned.geometry.measurement(other).poles, planned.geometry.measurement(record).poles)


@pytest.mark.slow
def test_from_cut_sky_mocks_to_a_report(tmp_path):
    analysis = settings(GENERATED | {"bin_width": 0.01}) | {"output": str(tmp_path), "sampler": {"seed": 1, "runs": 1}}
    assert "windows" in plan(load_analysis(analysis), 1)[0]
    result = hpclss.run(analysis)
    amplitude = result.parameters["ln10As"]
    assert abs(amplitude["mean"] - FIDUCIAL["ln10As"]) < 3 * amplitude["std"]
    assert 0.125 < result.posterior["surveys"]["BGS"]["z"] < 0.14
    assert {"footprint.pdf", "redshifts.pdf", "window.pdf"} <= {path.name for path in (tmp_path / "report").iterdir()}
    assert set(stage_states(load_analysis(analysis)).values()) == {"done"}
