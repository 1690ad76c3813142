"""The analyses of Chudaykin, Ivanov & Simonović (2021). All but `widths` and `fog_synthetic` need HPCLSS_DATA."""

import json
from itertools import pairwise
from math import log

import h5py
import numpy as np
from scipy.stats import chi2

import hpclss
from tools.harness import largest_shift, main, shift, width

COSMOLOGY = ("omega_cdm", "h", "n_s", "A")
SAMPLED = ("omega_cdm", "h", "n_s", "ln10As")
FOG_MODELS = ("spt_fog", "matter_no_b4", "eft_fog", "matter")
# The paper's widths of COSMOLOGY, as the means of its upper and lower errors, and how closely ours must match.
EARLY = (
    "tracers.matter.z=0.974",
    "tracers.matter.range.1=0.28",
    "tracers.matter.data.synthetic.parameters.gamma=0.498",
)
TABLES = [
    ("Table 1, z = 0", "te_matter", (), (1.7e-3, 3.35e-3, 0.0135, 0.020), 0.1),
    ("Table 1, z = 0.974", "te_matter", EARLY, (1.05e-3, 1.7e-3, 6.25e-3, 9.55e-3), 0.2),
    ("Table 2", "te_matter_rsd", (), (1.45e-3, 2.5e-3, 0.0115, 0.016), 0.1),
    ("Table 4", "te_galaxies_rsd", (), (3.8e-3, 5.2e-3, 0.027, 0.076), 0.1),
    ("Table 3, P_gg", "te_galaxies", (), (2.95e-3, 4.45e-3, 0.025, 0.180), float("inf")),
    ("Table 3, P_gm", "te_cross", (), (2.25e-3, 3.2e-3, 0.025, 0.138), float("inf")),
]


def widths(v):
    """Sharp-cut widths on noiseless LasDamas-like data, over the paper's."""
    for label, file, overrides, printed, tolerance in TABLES:
        fit = v.fit(file, *overrides)
        ratios = {name: width(fit, name) / expected for name, expected in zip(COSMOLOGY, printed, strict=True)}
        v.row(label, {name: f"{ratio:.2f}" for name, ratio in ratios.items()})
        for name, ratio in ratios.items():
            v.hold(f"{label}: {name} ± {width(fit, name):.3g}", ratio, 1 - tolerance, 1 + tolerance)


def level_of_truth(folder):
    """The smallest credible region of SAMPLED that holds the truth, in percent, taking the posterior as Gaussian."""
    truth = json.loads((folder / "summary.json").read_text())["fiducial"]
    with h5py.File(folder / "posterior.h5") as file:
        offsets, weights = np.array([file["samples"][name][:] - truth[name] for name in SAMPLED]), file["weights"][:]
    mean = offsets @ weights
    return 100 * chi2(len(SAMPLED)).cdf(mean @ np.linalg.solve(np.cov(offsets, aweights=weights), mean))


def started_off(fit, sigmas):
    """The override that starts the calibration `sigmas` from the truth in every parameter."""
    start = {name: fit["fiducial"][name] + sigmas * width(fit, name) for name in SAMPLED if name in fit["parameters"]}
    return f"theory_error.cosmology={json.dumps(start)}"


def matter(v, file, cuts):
    fits, _ = v.scan(file, "k_max", cuts, folder=file)
    levels = {label: level_of_truth(v.output / file / "scans/k_max" / f"={label}") for label in fits}
    from_above = v.fit(file, started_off(fits["TE"], 2), folder=file)
    fits["TE"], levels["TE"] = from_above, level_of_truth(v.output / file)
    k_fid = from_above["theory_error"]["matter"]["k_fid"]
    for label, fit in fits.items():
        cells = {name: f"{shift(fit, name):+.1f} ({width(fit, name):.2g})" for name in (*COSMOLOGY, "sigma8")}
        cells |= {"region": f"{levels[label]:.0f}%", "χ² / dof": f"{fit['chi2']:.0f} / {fit['dof']}"}
        v.row(f"Theoretical error, k_fid = {k_fid:.2f}" if label == "TE" else f"Cut at {label}", cells)
    unbiased = next((a for a, b in pairwise(cuts) if levels[b] > 95), cuts[-1])
    v.hold("TE: credible level of the truth, percent", levels["TE"], upper=95)
    v.hold(
        f"TE: largest width over that of the cut at {unbiased}",
        max(width(from_above, n) / width(fits[unbiased], n) for n in SAMPLED),
        upper=1,
    )
    v.hold(
        "TE: started 2σ below against 2σ above, in σ",
        largest_shift(from_above, v.fit(file, started_off(from_above, -2), folder=file), SAMPLED),
        upper=0.2,
    )


def quijote(v):
    """Quijote matter at z = 0: sharp cuts, and theoretical error calibrated on the data from 2σ off."""
    matter(v, "quijote_matter", ["0.08", "0.10", "0.12", "0.14", "0.16", "0.20", "0.30"])


def abacus(v):
    """The same for Abacus matter at z = 1.1."""
    matter(v, "abacus_matter", ["0.15", "0.20", "0.25", "0.30"])


def show_fog(v, label, file, *overrides):
    fits, _ = v.scan(file, "priors", FOG_MODELS, *overrides)
    cells = {
        model: f"{shift(fit, 'sigma8'):+.1f} ({width(fit, 'sigma8') / fit['fiducial']['sigma8']:.2%})"
        for model, fit in fits.items()
    }
    v.row(label, cells)


def fog_synthetic(v):
    """The bias in σ8 of each model of the fingers of God, on the EFT at Table 7's values."""
    for k_max in (0.10, 0.14):
        show_fog(v, f"synthetic, k_max = {k_max}", "te_fingers_of_god", f"tracers.matter.range.1={k_max}")


def fog_quijote(v):
    """The same on two boxes of the Quijote Latin hypercube."""
    h, matter_density, baryons, sigma8 = 0.7861, 0.2475, 0.0444, 0.7411
    other = {"h": h, "omega_b": baryons * h**2, "omega_cdm": (matter_density - baryons) * h**2, "n_s": 0.9407}
    other["ln10As"] = 3 + 2 * log(sigma8 / hpclss.Cosmology(**other, ln10As=3).solve([0]).sigma8)
    for box, cosmology in ((8, ()), (17, (f"cosmology.fiducial={json.dumps(other)}",))):
        for z, k_max in ((0, 0.14), (1, 0.20)):
            files = f"suites.axes.spectra.files=${{HPCLSS_DATA}}/quijote_lh_rsd/dir{box}/Pk_m_RS?_z={z}.txt"
            settings = (files, f"tracers.matter.z={z}", f"tracers.matter.range.1={k_max}", *cosmology)
            show_fog(v, f"box {box}, z = {z}, k_max = {k_max}", "quijote_fingers_of_god", *settings)


def out_of_sample(v):
    """Calibrated on 12 Abacus LRG boxes and applied to the other 13; then calibrated on those 13 alone."""
    names = ("ln10As", "h", "omega_cdm")
    fit = v.fit("abacus_out_of_sample")
    for name in names:
        v.hold(f"{name}: shift from the truth / σ", shift(fit, name), -1, 1)
    above, below = (v.fit("abacus_out_of_sample", "tracers.LRG.calibration=null", started_off(fit, s)) for s in (2, -2))
    for label, each in (("On the other 12 boxes", fit), ("On the data alone", above)):
        cells = {name: f"{shift(each, name):+.2f}" for name in names}
        v.row(label, cells | {"k_fid": f"{each['theory_error']['LRG']['k_fid']:.2f}"})
    v.hold("started 2σ below against 2σ above, in σ", largest_shift(above, below, names), upper=0.2)


def desi_scan(v):
    """Eight sharp cuts and the theoretical error, for the three DESI tracers, from nothing."""
    fits, seconds = v.scan("desi_abacus", "k_max", [f"{k / 100:.2f}" for k in range(16, 31, 2)], folder="scan")
    v.row("Shift of ln10As", {label: f"{shift(fit, 'ln10As'):+.2f}" for label, fit in fits.items()})
    v.hold_time("minutes", seconds / 60, upper=5)


if __name__ == "__main__":
    sections = {part.__name__: [part] for part in (widths, quijote, abacus, out_of_sample)}
    sections["fingers_of_god"] = [fog_synthetic, fog_quijote]
    main(__doc__, [widths, quijote, abacus, fog_synthetic, fog_quijote, out_of_sample, desi_scan], sections)
