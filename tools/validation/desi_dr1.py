"""params/desi_dr1_full_shape.yaml on noiseless data in the layout of DESI's files. It needs no download."""

import os

from hpclss.cosmology.derived import today
from hpclss.cosmology.parameters import CosmologyParameters
from tools.harness import estimate, main, shift
from tools.validation.desi_dr1_files import SAMPLES, write_cmb, write_desi, write_supernovae

TRUTH = {"omega_b": 0.02218, "omega_cdm": 0.118, "ln10As": 3.06, "n_s": 0.9649, "m_nu": 0.06, "N_eff": 3.044}
NAMES = ("ln10As", "H0", "omega_cdm", "omega_b", "n_s", "Omega_m", "sigma8")


def write_samples(v, name, **cosmology):
    """Write DESI's files where the parameter file will look for them, and return their folder and their truth."""
    folder = v.output / f"data_{name}"
    os.environ["HPCLSS_DATA"] = str(folder)
    return folder, write_desi(folder / "desi_dr1", CosmologyParameters(**TRUTH, **cosmology))


def hold_truth(v, fit, truth, names):
    for name in names:
        figures, value = fit["parameters"][name], today(truth)[name]
        cells = {"input": f"{value:.5g}", "posterior": estimate(fit, name), "best fit": f"{figures['best_fit']:.5g}"}
        v.row(f"{v.part}, {name}", cells)
        v.hold(f"{name}: (mean − truth) / σ", shift(fit, name, value), -1, 1)
        v.hold(f"{name}: (best fit − truth) / σ", (figures["best_fit"] - value) / figures["std"], -0.2, 0.2)
    v.hold(f"χ² of {fit['n_data']} noiseless values", fit["chi2"], upper=0.2)


def lcdm(v):
    """The baseline as shipped: six samples and the Lyman-α BAO."""
    _, truth = write_samples(v, "lcdm", h=0.685)
    hold_truth(v, v.fit("desi_dr1_full_shape"), truth, NAMES)


def w0wacdm(v):
    """The same with templates in the windows, 1829 supernovae and the compressed CMB, for evolving dark energy."""
    folder, truth = write_samples(v, "w0wacdm", h=0.67, w0=-0.8, wa=-0.7)
    write_supernovae(folder, truth.cosmology)
    write_cmb(folder / "cmb.txt", truth)
    fit = v.fit(
        "desi_dr1_full_shape",
        *(f"tracers.{name}.desi={folder / 'desi_dr1' / each.file_name('syst-hod')}" for name, each in SAMPLES.items()),
        "cosmology.vary.w0={uniform: [-3, 1]}",
        "cosmology.vary.wa={uniform: [-3, 2]}",
        "cosmology.vary.omega_b={uniform: [0.02, 0.025]}",
        f"external.SN.supernovae={folder / 'supernovae.csv'}",
        f"external.SN.covariance={folder / 'supernovae_systematics.txt'}",
        f"external.CMB.file={folder / 'cmb.txt'}",
        "external.CMB.quantities=[theta_star_rad, omega_b, omega_bc]",
    )
    hold_truth(v, fit, truth, (*NAMES, "w0", "wa"))


if __name__ == "__main__":
    main(__doc__, [lcdm, w0wacdm])
