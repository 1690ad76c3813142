"""Fits of published BAO, supernovae and the compressed CMB, with no spectra. Needs HPCLSS_DATA."""

import json

from tools.harness import estimate, main

FIDUCIAL = {"H0": 67.36, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10As": 3.04, "n_s": 0.965, "N_eff": 3.044}
FOLDER = "${HPCLSS_DATA}/external"
DR2_MATTER, DR2_ERROR = 0.2975, 0.0086  # DESI DR2 Results II, arXiv:2503.14738
ALONE = {
    "DESI DR2 BAO": {"file": "desi_dr2_bao_mean.txt", "covariance": "desi_dr2_bao_cov.txt"},
    "DESI DR1 BAO": {"file": "desi_dr1_bao_mean.txt", "covariance": "desi_dr1_bao_cov.txt"},
    "Union3": {"supernovae": "union3_lcparam.txt", "covariance": "union3_cov.txt"},
    "Binned Pantheon": {"supernovae": "pantheon_binned_lcparam.txt", "covariance": "pantheon_binned_sys.txt"},
}


def _fit_alone(v, files):
    vary = {"Omega_m": {"uniform": [0.1, 0.7]}}
    if "supernovae" not in files:
        vary["H0"] = {"uniform": [50, 90]}
    external = {"data": {key: f"{FOLDER}/{name}" for key, name in files.items()}}
    file = v.output / "alone.yaml"
    file.write_text(json.dumps({"cosmology": {"fiducial": FIDUCIAL, "vary": vary}, "external": external}))
    return v.fit(file)


def alone(v):
    """Each data set by itself, in ΛCDM."""
    fits = {label: _fit_alone(v, files) for label, files in ALONE.items()}
    for label, fit in fits.items():
        v.row(label, {"Result": f"Ω_m = {estimate(fit, 'Omega_m')}"})
    figures = fits["DESI DR2 BAO"]["parameters"]["Omega_m"]
    v.hold(f"DR2: Ω_m less DESI's {DR2_MATTER}, in σ", (figures["mean"] - DR2_MATTER) / DR2_ERROR, -0.15, 0.15)
    v.hold(f"DR2: σ over DESI's {DR2_ERROR}", figures["std"] / DR2_ERROR, 0.92, 1.08)


def combined(v):
    """The shipped analyses of DESI DR2's BAO with the CMB."""
    fit = v.fit("desi_dr2_w0wacdm")
    v.row("`desi_dr2_w0wacdm.yaml`", {"Result": f"w0 = {estimate(fit, 'w0')}, wa = {estimate(fit, 'wa')}"})
    fit = v.fit("desi_dr2_neutrinos")
    best = fit["parameters"]["m_nu"]["best_fit"]
    v.row("`desi_dr2_neutrinos.yaml`", {"Result": f"m_ν = {estimate(fit, 'm_nu')} eV, with its best fit at {best:.3f}"})


if __name__ == "__main__":
    main(__doc__, [alone, combined])
