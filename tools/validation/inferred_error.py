"""The inferred theoretical error on N-body data at full precision, and a box's own modes. They need HPCLSS_DATA."""

import json
import os
from pathlib import Path

import numpy as np
import yaml
from scipy.stats import chi2

import hpclss
from tools.harness import ROOT, largest_shift, main, shift, width

GALAXY_CUTS = (0.28, 0.24, 0.20, 0.16)


def shipped(name):
    return yaml.safe_load((ROOT / "params" / f"{name}.yaml").read_text())


def saved(v, name, analysis):
    (path := v.output / f"{name}.yaml").write_text(yaml.safe_dump(analysis, sort_keys=False))
    return path


def fitted(v, file, label, *overrides):
    """Print one fit, and return its summary with the smallest credible region that holds the truth, in percent."""
    summary = v.fit(file, *overrides)
    result = hpclss.load(v.output / "work")
    names = list(result.settings["cosmology"]["vary"])
    offsets = np.array([result.samples[name] - summary["fiducial"][name] for name in names])
    mean = offsets @ result.weights
    level = 100 * chi2(len(names)).cdf(mean @ np.linalg.solve(np.cov(offsets, aweights=result.weights), mean))
    cells = {name: f"{shift(summary, name):+.1f} ({width(summary, name):.2g})" for name in (*names, "sigma8")}
    errors = (summary["theory_error"] or {}).values()
    cells["sizes λ"] = ", ".join(f"{size['median']:.2g}" for error in errors for size in error["sizes"].values())
    overtakes = (k for error in errors for k in error["overtakes_at"].values())
    cells["overtakes at"] = ", ".join("never" if k is None else f"{k:.2f}" for k in overtakes)
    v.row(f"{v.part}, {label}", cells | {"region": f"{level:.0f}%"})
    return summary | {"level": level, "names": [*names, "sigma8"]}


def check(v, file, cuts, further=0.4):
    """Fit to k = 0.3 in both bases, each with its own resummation; then `further`; then with falling sharp `cuts`."""
    west, east = (fitted(v, file, basis, f"model.basis={basis}") for basis in ("westcoast", "eastcoast"))
    far = fitted(v, file, f"to {further}", f"tracers.*.range.1={further}")
    for cut in cuts:
        sharp = fitted(v, file, f"cut at {cut}", "theory_error=null", f"tracers.*.range.1={cut}")
        if sharp["level"] < 95:
            break
    v.hold("region that holds the truth, percent", max(west["level"], east["level"]), upper=95)
    v.hold(f"the same, to k = {further}", far["level"], upper=95)
    v.hold("largest shift between the bases and resummations / σ", largest_shift(west, east, west["names"]), upper=0.7)
    v.hold(f"width of h over that of the cut at {cut}", width(west, "h") / width(sharp, "h"), upper=1.1)


def abacus(v, name):
    analysis = shipped("desi_abacus")
    tracer = analysis["tracers"][name]
    tracer["data"] = tracer.pop("calibration")
    tracer["covariance"]["scale"] = tracer["covariance"].get("scale", 1) / 25
    del analysis["cosmology"]["vary"]["omega_b"]
    check(v, saved(v, name, analysis | {"tracers": {name: tracer}, "model": {}, "theory_error": {}}), GALAXY_CUTS)


def lrg(v):
    """The mean of 25 Abacus LRG boxes, with its own errors and ω_b fixed."""
    abacus(v, "LRG")


def elg(v):
    """The same for the ELGs."""
    abacus(v, "ELG")


def qso(v):
    """The same for the quasars."""
    abacus(v, "QSO")


def quijote(v):
    """The mean of 100 Quijote boxes of matter, in real space at z = 0."""
    analysis = shipped("quijote_matter") | {"model": {}, "theory_error": {}}
    check(v, saved(v, "quijote", analysis), (0.14, 0.12, 0.10))


def nseries(v):
    """The mean of 84 Nseries mocks, with the errors of ten. One has about 0.6 of the variance of a Patchy mock."""
    folder = Path(os.environ["HPCLSS_DATA"]) / "boss_pqb/mocks"
    mocks, patchy = (np.load(folder / f"{name}.npz")["P"].astype(float) for name in ("nseries", "patchy_ngc_z3"))
    centres = 0.0125 + 0.005 * np.arange(mocks.shape[-1])
    np.savetxt(v.output / "nseries.txt", np.column_stack([centres, *mocks.mean(axis=0)]))
    np.save(v.output / "patchy.npy", np.cov(patchy.reshape(len(patchy), -1).T))
    truth = {"h": 0.7, "omega_b": 0.047 * 0.7**2, "omega_cdm": 0.239 * 0.7**2, "n_s": 0.96}
    truth["ln10As"] = float(3 + 2 * np.log(0.82 / hpclss.Cosmology(**truth, ln10As=3).solve([0]).sigma8))
    tracer = {
        "z": 0.56,
        "nbar": 3e-4,
        "fiducial": shipped("boss_dr12")["cosmology"]["fiducial"],
        "data": {"file": "nseries.txt", "columns": ["k", "P0", "P2", "P4"]},
        "covariance": {"file": "patchy.npy", "mocks": len(patchy), "scale": 0.06},
        "range": [0.01, 0.3],
    }
    vary = {"ln10As": {"uniform": [2, 4]}, "h": {"uniform": [0.58, 0.82]}, "omega_cdm": {"uniform": [0.08, 0.16]}}
    analysis = {"cosmology": {"fiducial": truth, "vary": vary}, "tracers": {"CMASS": tracer}, "theory_error": {}}
    check(v, saved(v, "nseries", analysis), GALAXY_CUTS)


def hexadecapole(v):
    """P0, P2 and P4 of the 25 Abacus LRG boxes to k = 0.2, with one box's covariance."""
    analysis = shipped("abacus_out_of_sample") | {"model": {}, "theory_error": None}
    for suite in analysis["suites"].values():
        suite["spectra"]["tables"]["P4"] = suite["spectra"]["tables"]["P2"].replace("Pk_2", "Pk_4")
    tracer = analysis["tracers"]["LRG"]
    tracer |= {"data": {"suite": "abacus"}, "calibration": None, "ells": [0, 2, 4], "range": [0.02, 0.2]}
    file = saved(v, "hexadecapole", analysis)
    v.hold("χ² over the box's modes", v.fit(file)["chi2"], upper=8)
    v.hold("χ² over whole shells", v.fit(file, "tracers.LRG.mode_averaged=false")["chi2"])


def coverage_with_drawn_prior(folders, names):
    """Return how often 68% intervals hold the truth when each mock has its own measurement of ω_b, as a survey would.

    The fits all centre that prior on the truth, so its error widens their intervals but does not scatter them. Each
    posterior is reweighted here to centres that are drawn from the prior.
    """
    random, held = np.random.default_rng(0), {name: [] for name in names}
    for result in map(hpclss.load, folders):
        centre, sigma = result.settings["cosmology"]["vary"]["omega_b"]["normal"]
        for drawn in random.standard_normal(20):
            weights = result.weights * np.exp(drawn * (result.samples["omega_b"] - centre) / sigma)
            for name in names:
                below = weights[result.samples[name] < result.summary["fiducial"][name]].sum() / weights.sum()
                held[name].append(0.16 <= below <= 0.84)
    return {name: np.mean(each) for name, each in held.items()}


def coverage(v):
    """200 EZmocks, each fitted alone with the default priors: cut at 0.20, and to 0.30 with the inferred error."""
    analysis = shipped("abacus_out_of_sample") | {"model": {}, "theory_error": {}}
    covariance = {"suite": "ezmock", "select": "201-1000"}
    analysis["tracers"]["LRG"] |= {"data": {"suite": "ezmock"}, "calibration": None, "covariance": covariance}
    file = saved(v, "coverage", analysis)
    for label, overrides in {"sharp": ("theory_error=null", "tracers.LRG.range.1=0.2"), "inferred": ()}.items():
        v.scan(file, "mock", ["1-200"], *overrides)
        shares = json.loads((v.output / "work/scans/mock/scan.json").read_text())["coverage"]
        folders = [v.output / f"work/scans/mock/={number}" for number in range(1, 201)]
        for name, share in coverage_with_drawn_prior(folders, ("ln10As", "h", "omega_cdm")).items():
            v.hold(f"{label}: 68% intervals of {name} that hold the truth", shares[name]["covered_68"], 0.62, 0.78)
            v.hold(f"{label}: the same, with the centre of ω_b's prior drawn", share, 0.62, 0.78)


if __name__ == "__main__":
    n_body = [lrg, elg, qso, quijote, nseries]
    sections = {"hexadecapole": [hexadecapole], "n_body": n_body, "coverage": [coverage]}
    main(__doc__, [hexadecapole, *n_body, coverage], sections)
