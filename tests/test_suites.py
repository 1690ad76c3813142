"""Suites of boxes: what is measured, what is measured again, and what is refused."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from hpclss import measure_power
from hpclss.config.load import load_analysis
from hpclss.cosmology import Cosmology
from hpclss.covariance.gaussian import correlation_covariance
from hpclss.errors import InputError
from hpclss.measure.correlation import measure_correlation
from hpclss.pipeline.file_tasks import runnable
from hpclss.pipeline.inputs.tracers import check_inputs
from hpclss.pipeline.stages import run_measure
from hpclss.pipeline.suites.measuring import measure
from hpclss.pipeline.suites.mock_sets import plan_suites, tasks_of
from hpclss.runner.folder import stored_results
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import SerialExecutor

SETTINGS = """
output: out
cosmology: {fiducial: {h: 0.7, omega_b: 0.022, omega_cdm: 0.125, ln10As: 3.0, n_s: 0.96}}
suites:
  boxes: {catalogues: {files: box*.txt}, box_size: 200, bin_width: 0.05, k_max: 0.2}
"""
GENERATED = ("suites.boxes.catalogues=null", "suites.boxes.generate={count: 4, seed: 1, b1: 2}")
TRACER = "{z: 1, nbar: 1e-3, range: [0.05, 0.2], data: {suite: boxes}, covariance: {gaussian: {volume: 8e6}}}"
EDGES = np.linspace(0, 0.2, 5)


def points(seed):
    return np.random.default_rng(seed).uniform(0, 200, (2000, 3))


@pytest.fixture
def analysis(tmp_path):
    for number in (1, 2, 3):
        np.savetxt(tmp_path / f"box{number}.txt", points(number))
    (tmp_path / "analysis.yaml").write_text(SETTINGS)
    return lambda *overrides: load_analysis(tmp_path / "analysis.yaml", overrides, tmp_path / "out")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


def export_measurements(analysis):
    run_measure(analysis, SerialExecutor(), with_covariances=False)


def export_covariances(analysis):
    run_measure(analysis, SerialExecutor(), with_covariances=True)


def load_inputs(analysis):
    return measure(analysis, Runner()).inputs(analysis)


def left(analysis):
    tasks = tasks_of(plan_suites(analysis).values())
    stored = stored_results(analysis.output).keys("mocks")
    return [task.name.rpartition("/")[2] for task in tasks if runnable(task).key not in stored]


def exported(output, name):
    return np.loadtxt(output / f"suites/boxes/{name}.txt", ndmin=2)


def test_only_new_and_changed_files_are_measured_again(analysis, output, tmp_path):
    export_measurements(analysis())
    assert left(analysis()) == []
    np.savetxt(tmp_path / "box0.txt", points(0))
    np.savetxt(tmp_path / "box2.txt", points(20))
    assert left(analysis()) == ["box0.txt", "box2.txt"]
    assert len(left(analysis("suites.boxes.los=x"))) == 4

    export_measurements(analysis())
    direct = [measure_power(points(seed), 200, EDGES).poles[1] for seed in (0, 1, 20, 3)]
    np.testing.assert_allclose(exported(output, "P2").T, direct, atol=0.1)


def test_new_spectra_replace_the_old_ones_exports(analysis, output):
    def names():
        return {path.stem for path in (output / "suites/boxes").iterdir()}

    export_covariances(analysis())
    export_measurements(analysis())
    assert {"covariance", "P2"} < names()
    export_measurements(analysis("suites.boxes.ells=[0]"))
    assert names() == {"mean", "mocks", "P0", "covariance"}
    np.testing.assert_allclose(exported(output, "covariance"), np.cov(exported(output, "P0")))


def test_velocities_in_a_centred_box_move_points_along_the_line_of_sight(analysis, output, tmp_path):
    shifts = np.random.default_rng(0).normal(0, 10, (2000, 3))
    velocities = shifts * 100 * np.sqrt(0.3 * 8 + 0.7) / 2  # H(z) / (1 + z) at z = 1, for Ω_m = 0.3
    np.savetxt(tmp_path / "box1.txt", np.c_[points(1) - shifts * [0, 1, 0] - 100, velocities])
    with pytest.raises(InputError, match="add_rsd"):
        check_inputs(analysis())
    moved = analysis(
        "suites.boxes.catalogues={files: box1.txt, add_rsd: true}", "suites.boxes.los=y", "suites.boxes.z=1"
    )
    export_measurements(moved)
    np.testing.assert_allclose(
        exported(output, "P2")[:, 0], measure_power(points(1), 200, EDGES, los="y").poles[1], atol=15
    )


def test_a_cross_spectrum_pairs_each_catalogue_with_its_matter(analysis, output):
    export_measurements(analysis("suites.boxes.observable=Pgm", "suites.boxes.catalogues.matter.files=box*"))
    itself = [measure_power(points(seed), 200, EDGES).poles[0] + 200**3 / 2000 for seed in (1, 2, 3)]
    np.testing.assert_allclose(exported(output, "Pgm").T, itself, rtol=1e-4)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_text(path.read_text()[:-30]), "truncated"),
        (lambda path: np.savetxt(path, points(1)[:1000]), "1000 points.*truncated"),
        (lambda path: np.savetxt(path, np.r_[points(1), [[1, np.nan, 1]]]), "NaN"),
        (lambda path: path.write_text(""), "empty"),
        (lambda path: path.write_text("# x y z\n"), "empty"),
        (lambda path: np.savetxt(path, points(1) * 3), "far outside the box"),
        (lambda path: np.savetxt(path, points(1) / 1000), "other units"),
    ],
)
def test_a_bad_catalogue_is_named_and_the_others_are_kept(analysis, output, tmp_path, damage, cause):
    damage(tmp_path / "box1.txt")
    with pytest.raises(InputError, match=rf"box1\.txt: .*{cause}"):
        export_covariances(analysis())
    assert not (output / "suites").exists()
    np.savetxt(tmp_path / "box1.txt", points(1))
    assert left(analysis()) == ["box1.txt"]


def test_a_generated_mock_depends_on_its_seed_and_number_alone(analysis, output):
    tracer = (*GENERATED, f"tracers.A={TRACER}")
    export_measurements(analysis(*tracer))
    assert left(analysis(*tracer, "suites.boxes.generate.count=6")) == ["boxes 5", "boxes 6"]
    third = load_inputs(analysis(*tracer, "tracers.A.data.select=3"))["A"].data
    np.testing.assert_array_equal(third.poles[0], exported(output, "P0")[1:, 2])
    assert len(set(exported(output, "P0")[1])) == 4


def test_generated_galaxies_and_matter_are_of_one_box(analysis, output):
    power = {}
    for observable in ("Pgg", "Pgm", "Pmm"):
        settings = ("suites.boxes.z=1", "suites.boxes.nbar=0.01", f"suites.boxes.observable={observable}")
        export_measurements(analysis(*GENERATED, *settings))
        power[observable] = exported(output, observable)[1].mean()
    assert power["Pgm"] / power["Pmm"] == pytest.approx(2, rel=0.1)
    assert power["Pgm"] ** 2 / (power["Pgg"] * power["Pmm"]) == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["suites.boxes.catalogues.files=absent*.txt"], "suites.boxes: no file matches"),
        (["suites.boxes.k_max=100"], "too large for memory"),
        (["suites.boxes.mesh=8"], "Nyquist"),
        (["suites.boxes.k_max=null"], "needs k_max"),
        (["suites.boxes.s_max=50"], "'s_max' does not apply"),
        (["suites.boxes.bin_width=1e-9"], "must give 1 to 10000"),
        (["suites.boxes.observable=Pgm"], "go together"),
        ([GENERATED[1]], "exactly one of"),
        (GENERATED, "needs 'z'"),
        ([*GENERATED, "suites.boxes.z=1", "suites.boxes.nbar=1e6"], "too large for memory"),
        ([*GENERATED, f"tracers.A={TRACER}", f"tracers.B={TRACER}", "tracers.B.z=2"], "disagree on z"),
        ([f"tracers.A={TRACER}", "tracers.A.range=[0.05, 0.3]"], "do not cover"),
        ([f"tracers.A={TRACER}", "tracers.A.covariance={suite: boxes}"], "too few mocks"),
        (
            [
                "suites={a: &a {generate: {count: 1, seed: 1, b1: 2}, box_size: 99, bin_width: 1, k_max: 1}, b: *a}",
                *(f"tracers.{name}={TRACER.replace('boxes', name)}" for name in "ab"),
            ],
            "same seed",
        ),
    ],
)
def test_bad_suites_are_refused_before_any_work(analysis, overrides, message):
    with pytest.raises(InputError, match=message):
        check_inputs(analysis(*overrides))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")
def test_results_are_identical_on_any_number_of_ranks(analysis, tmp_path):
    made = "{generate: {count: 12, seed: 1, b1: 2}, z: 1, nbar: 1e-3, box_size: 300, bin_width: 0.02, k_max: 0.2}"
    environment = os.environ | {"PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    results = []
    for ranks in ("1", "2", "5"):
        command = ["covariance", "analysis.yaml", "--output", ranks, "--set", f"suites.made={made}"]
        launch = ["mpirun", "-n", ranks, sys.executable, "-c", "from hpclss.cli import main; main()"]
        subprocess.run([*launch, *command], cwd=tmp_path, env=environment, check=True, timeout=300)
        results.append([path.read_bytes() for path in sorted((tmp_path / ranks).glob("suites/*/*.txt"))])
    assert len(results[0]) == 12
    assert results[0] == results[1] == results[2]


def test_a_suite_of_correlation_functions_gives_its_mean_and_a_gaussian_covariance(analysis):
    xi = "suites.boxes={catalogues: {files: box*.txt}, box_size: 200, observable: xi, bin_width: 10, s_max: 60}"
    tracer = (f"tracers.A={TRACER}", "tracers.A.range=[20, 60]", "tracers.A.covariance.gaussian.b1=2")
    inputs = load_inputs(analysis(xi, *tracer))["A"]
    direct = [measure_correlation(points(seed), 200, np.linspace(20, 60, 5), (0, 2)).poles for seed in (1, 2, 3)]
    np.testing.assert_allclose(inputs.data.poles, np.mean(direct, axis=0), atol=1e-3)
    linear = Cosmology(**analysis().cosmology.fiducial.model_dump()).linear(1)
    np.testing.assert_allclose(
        inputs.covariance, correlation_covariance((0, 2), inputs.data.bins, linear, 2, 1000, 8e6)
    )
