"""One path for each of DESI's samples. The files are those that lsstypes wrote, with what DESI's add to them."""

import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import finish, start

import hpclss
from hpclss.config.load import load_analysis
from hpclss.data import join
from hpclss.errors import InputError
from hpclss.pipeline.checks import check_analysis
from hpclss.pipeline.inputs.external import read_external
from hpclss.pipeline.inputs.tracers import check_inputs

ROOT = Path(__file__).parents[1]
FIDUCIAL = {"h": 0.6736, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10As": 3.0364, "n_s": 0.9649}
AMPLITUDE = {"ln10As": {"uniform": [2, 4]}}


@pytest.fixture
def copy(data, tmp_path):
    def copied(source, name="sample.h5", zeff=0.8):
        path = tmp_path / name
        shutil.copyfile(data / f"formats/lsstypes/{source}.h5", path)
        with h5py.File(path, "r+") as file:
            for branch, z in (("spectrum", zeff), ("baorecon", 0.81)):
                if zeff and branch in file["observable"]:
                    file["observable"][branch].attrs["zeff"] = z
        return path

    return copied


def analysis(tracer, name="LRG", fiducial=FIDUCIAL, **sections):
    return load_analysis({"cosmology": {"fiducial": fiducial, "vary": AMPLITUDE}, "tracers": {name: tracer}} | sections)


def test_one_path_gives_the_whole_likelihood(copy):
    path = copy("like_bao")
    with h5py.File(path, "r+") as file:
        file["observable/spectrum/0/norm"][:] = 7.0
        file["observable/spectrum/0/num_shotnoise"][:] = 7000.0
    settings = analysis({"desi": path}, fiducial=FIDUCIAL | {"h": 0.7})
    (problem,) = check_analysis(settings)
    joint = join(problem.corrected_data())
    inputs = check_inputs(settings)
    with h5py.File(path) as file:
        np.testing.assert_allclose(joint.covariance, file["covariance/value"], rtol=1e-12)
        poles = [file[f"observable/spectrum/{ell}/value"] for ell in (0, 2)]
        np.testing.assert_allclose(joint.values, np.concatenate([*poles, [1, 1]]))
    assert {name: each.z for name, each in settings.observables.items()} == {"LRG": 0.8, "LRG.BAO": 0.81}
    assert inputs["LRG"].window is not None
    assert inputs["LRG"].data.shot_noise == pytest.approx(1000)
    assert (inputs["LRG.BAO"].fiducial.h, inputs["LRG.BAO"].fiducial.m_nu) == (0.6736, 0.06)
    assert load_analysis(settings.model_dump(mode="json")).model_dump() == settings.model_dump()


def test_keys_beside_it_take_precedence(copy):
    path = copy("like_bao")
    whole = check_inputs(analysis({"desi": path}))["LRG"]
    cut = check_inputs(analysis({"desi": path, "ells": [0], "range": [0.02, 0.1], "covariance": {"scale": 2}}))["LRG"]
    np.testing.assert_allclose(cut.covariance, 2 * whole.covariance[:16, :16])


def test_templates_are_marginalised_under_their_prior_variances(copy):
    path = copy("like_syst")
    plain = check_inputs(analysis({"desi": path}))["LRG"].covariance
    templates = np.random.default_rng(0).normal(0, 300, (72, 3))
    with h5py.File(path, "r+") as file:
        file["window/value"][:, -3:] = templates
    with pytest.raises(InputError, match=r"rotation.*prior_variance"):
        check_inputs(analysis({"desi": path}))
    with h5py.File(path, "r+") as file:
        file["window/theory/rotation"].attrs["prior_variance"] = [4.0, 9.0]
        file["window/theory/photo"].attrs["prior_variance"] = [0.04]
    covariance = check_inputs(analysis({"desi": path}))["LRG"].covariance

    residual = np.random.default_rng(1).multivariate_normal(np.zeros(72), covariance)
    whitening = np.linalg.inv(np.linalg.cholesky(plain))
    design = np.vstack([whitening @ templates, np.diag([1 / 2, 1 / 3, 1 / 0.2])])
    (least_chi2,) = np.linalg.lstsq(design, np.append(whitening @ residual, [0, 0, 0]))[1]
    assert residual @ np.linalg.solve(covariance, residual) == pytest.approx(least_chi2)
    with pytest.raises(InputError, match=r"window.*templates of systematics"):
        check_inputs(analysis({"desi": path, "covariance": {"array": plain}}))


def test_the_target_scales_desis_prior(copy):
    def nuisance(file, name, **tracer):
        return (
            analysis({"desi": copy("like_bao", file)} | tracer, name, model={"priors": "desi"}).tracers[name].nuisance
        )

    assert nuisance("likelihood_ELG_LOPnotqso.h5", "A") == {"f_sat": 0.1, "sigma_v": 3.1053}
    assert nuisance("a.h5", "QSO", nuisance={"f_sat": 0.2}) == {"f_sat": 0.2, "sigma_v": 5.6811}
    with pytest.raises(InputError, match="give f_sat and sigma_v"):
        nuisance("a.h5", "A")


def test_mistakes_are_refused(copy, data):
    path = copy("like_bao")
    for tracer, cause in [
        ({"desi": path, "covariance": {"mocks": 1000}}, "Hartlap"),
        ({"desi": path, "z": 0.5}, "z = 0.8"),
        ({"desi": copy("like_bao", "bare.h5", zeff=None)}, "LRG.z: this key is required"),
        ({"desi": data / "formats/lsstypes/data120.h5"}, "no likelihood file"),
        ({"desi": data / "external/union3_cov.txt"}, "union3_cov.txt"),
        ({"desi": "nowhere.h5"}, "data.desi.lbl.gov"),
    ]:
        with pytest.raises(InputError, match=cause):
            check_inputs(analysis(tracer))
    with pytest.raises(InputError, match="a tracer's 'desi'"):
        check_inputs(analysis({"desi": path}, external={"BAO": {"file": path}}))
    dr2 = {"file": data / "external/desi_dr2_bao_mean.txt", "covariance": data / "external/desi_dr2_bao_cov.txt"}
    with pytest.raises(InputError, match="count twice"):
        check_inputs(analysis({"desi": copy("like_syst", "LRG2.h5", zeff=0.7058)}, external={"DR2": dr2}))


def test_a_file_of_bao_alone_is_relative_to_the_fiducial_that_it_states(tmp_path):
    path = tmp_path / "lya.h5"
    with h5py.File(path, "w") as file:
        file["covariance/value"] = [[4e-4, -2e-4], [-2e-4, 6e-4]]
        file["observable/baorecon/labels_values"] = ["qper", "qpar"]
        file["observable/baorecon"].attrs["zeff"] = 2.33
        file["observable/baorecon/qper/value"] = [1.013]
        file["observable/baorecon/qpar/value"] = [0.989]
        file["observable/baorecon/qper"].attrs["DM_over_rd_fid"] = 39.19

    def read(**source):
        cosmology = {"fiducial": FIDUCIAL | {"h": 0.72}}
        return read_external(load_analysis({"cosmology": cosmology, "external": {"Lya": {"file": path} | source}}))[
            "Lya"
        ]

    observable, values = read()
    assert observable.entries == (("qper", 2.33), ("qpar", 2.33))
    assert (values.values[0], values.covariance[1, 1]) == (1.013, 6e-4)
    with pytest.raises(InputError, match=r"relative to DM_over_rd = 39\.19"):
        read(fiducial=FIDUCIAL | {"h": 0.72})


@pytest.mark.slow
def test_the_files_of_lsstypes_give_the_controls_posterior(data, tmp_path):
    folder = data / "formats/lsstypes"
    vary = AMPLITUDE | {"h": {"uniform": [0.55, 0.8]}, "omega_cdm": {"uniform": [0.08, 0.16]}}

    def fit(tracer, **external):
        settings = {"output": tmp_path, "cosmology": {"fiducial": FIDUCIAL, "vary": vary}, "external": external}
        tracers = {"LRG": {"z": 0.8, "nbar": 1e-3, "fiducial": FIDUCIAL} | tracer}
        summary = hpclss.run(settings | {"model": {"priors": "boss_maxf"}, "tracers": tracers}).summary
        matter = summary["parameters"]["Omega_m"]
        return matter["mean"], matter["std"], summary["chi2"]

    control = {
        "data": {"file": folder / "data120.h5"},
        "covariance": {"file": folder / "cov120.h5"},
        "range": [0.02, 0.2],
    }
    with_bao = fit(control, BAO={"quantities": ["qpar(0.8)", "qper(0.8)"], "mean": [1, 1], "sigma": [0.01, 0.01]})
    for name, expected in (("like_syst", (0.3109, 0.0097, 4.1)), ("like_bao", with_bao)):
        mean, sigma, chi2 = fit({"desi": folder / f"{name}.h5"})
        assert mean == pytest.approx(expected[0], abs=0.1 * expected[1])
        assert sigma == pytest.approx(expected[1], rel=0.05)
        assert chi2 == pytest.approx(expected[2], abs=0.2)


@pytest.mark.slow
def test_the_baseline_recovers_its_input(tmp_path):
    command = start(sys.executable, "-m", "tools.validation.desi_dr1", "lcdm", "--output", tmp_path, cwd=ROOT)
    result = finish(command, timeout=3600)
    assert result.returncode == 0, result.stdout + result.stderr
