"""Joint fits of real surveys and N-body mocks, against published results and known truths. Needs HPCLSS_DATA."""

import json
import os
from pathlib import Path

import numpy as np

from tools.harness import estimate, main, shift, width

NAMES = ("h", "Omega_m", "sigma8")
PATCHES = ("NGC_z1", "SGC_z1", "NGC_z3", "SGC_z3")
SAMPLES = ("NGC_LRG", "NGC_ELG", "NGC_X", "SGC_LRG", "SGC_ELG", "SGC_X")

# Means and errors of h, Omega_m and sigma8. "independent" is a separate code's fit of the same data, model and priors.
BOSS = {
    "P": {"independent": ((0.6904, 0.0126), (0.316, 0.012), (0.730, 0.043))},
    "P + Q0 + BAO": {"independent": ((0.6838, 0.0086), (0.314, 0.010), (0.729, 0.040))},
    "P + Q0 + BAO + B0": {
        "independent": ((0.6855, 0.0090), (0.320, 0.009), (0.718, 0.034)),
        "published": ((0.6831, 0.0085), (0.320, 0.010), (0.722, 0.034)),  # arXiv:2112.04515
    },
    "All, with n_s free": {"published": ((0.696, 0.012), (0.338, 0.017), (0.692, 0.038))},
    "All, with B2 and B4": {
        "independent": ((0.6910, 0.0090), (0.325, 0.010), (0.733, 0.035)),
        "published": ((0.682, 0.008), (0.33, 0.01), (0.736, 0.033)),  # arXiv:2302.04414
    },
}
EBOSS = ((0.700, 0.023), (0.317, 0.019), (0.787, 0.058))  # arXiv:2308.06206
EZMOCK = (0.6777, 0.307115, 0.8288)
MOCK_WINDOWS = (0.9895, 1.0013, 1.0517, 1.0285, 0.9941, 0.9959)  # over the data's, for each of SAMPLES
NSERIES = {"h": 0.7, "omega_b": 0.02303, "omega_cdm": 0.11711, "ln10As": 3.066, "n_s": 0.96, "m_nu": 0}
NSERIES_TRUTH = (0.7, 0.286, 0.82)
NSERIES_VARIANCE = 0.63  # of one Nseries mock, over that of Patchy's NGC at z = 0.61
BOSS_DISTANCES = {"h": 0.676, "omega_b": 0.022, "omega_cdm": 0.11902, "ln10As": 3.044, "n_s": 0.9649, "m_nu": 0.06}


def _data(path):
    return Path(os.environ["HPCLSS_DATA"]) / path


def _saved(v, name, contents):
    """Write an array, or the settings of an analysis, among the output, and return its path."""
    path = v.output / "inputs" / name
    path.parent.mkdir(exist_ok=True)
    if isinstance(contents, dict):
        path.write_text(json.dumps(contents))
        return path
    np.save(path, contents)
    return str(path)


def _show(v, label, fit, names=NAMES):
    v.row(
        label, {name: estimate(fit, name) for name in names} | {"χ² / values": f"{fit['chi2']:.0f} / {fit['n_data']}"}
    )


def _show_reference(v, label, row):
    cells = {name: f"{mean:g} ± {error:g}" for name, (mean, error) in zip(NAMES, row, strict=True)}
    v.row(label, cells | {"χ² / values": ""})


def _boss_row(v, label, *overrides, limits=None):
    fit = v.fit("boss_dr12_bispectrum", *overrides, folder="boss")
    _show(v, f"{label} ({estimate(fit, 'n_s')})" if "n_s" in fit["parameters"] else label, fit)
    for source, row in BOSS[label].items():
        _show_reference(v, f"The {source} result", row)
        for name, (mean, error) in zip(NAMES, row, strict=True):
            most = limits[source] if limits else np.inf
            difference = shift(fit, name, mean) * width(fit, name) / error
            v.hold(f"{label}: {name} less the {source} one / σ", difference, -most, most)
            if limits:
                v.hold(f"{label}: width of {name} over the {source} one", width(fit, name) / error, 0.9, 1.1)


def boss(v):
    """BOSS DR12: the multipoles, Q0, B0 and BAO of four patches."""
    _boss_row(v, "P + Q0 + BAO + B0", limits={"independent": 0.3, "published": 0.5})


def _with_multipoles(v, patch):
    """Return the overrides that fit B0, B2 and B4. The covariance is Patchy's, with the published BAO rows."""
    mocks = np.load(_data(f"boss_pqb/mocks/patchy_{patch.lower()}.npz"))
    q0 = np.tensordot(mocks["P"], [1, -1 / 2, 3 / 8], (1, 0))
    values = np.hstack([each.reshape(len(q0), -1) for each in (mocks["P"], q0, mocks["B"])], dtype=float)
    published = np.loadtxt(_data(f"boss_pqb/2022/boss_cov_{patch.lower()}.dat"))
    covariance = np.pad(np.cov(values.T), (0, 2))
    covariance[-2:, : len(published) - 2] = published[-2:, :-2]
    covariance[-2:, -2:] = published[-2:, -2:]
    covariance[:, -2:] = covariance[-2:].T
    table = _data(f"boss_pqb/multipoles/boss_bk_{patch.lower()}.dat")
    return (
        f"tracers.{patch}.covariance.file={_saved(v, f'{patch}.npy', covariance)}",
        f"tracers.{patch}.observables.B.data={{file: {table}, columns: [k1, k2, k3, B0, B2, B4], poisson: true}}",
        f"tracers.{patch}.observables.B.ells=[0, 2, 4]",
    )


def boss_rows(v):
    """BOSS DR12 with fewer or more observables."""
    without = [f"tracers.*.observables.{name}=null" for name in ("B", "Q0", "BAO")]
    _boss_row(v, "P", *without, "tracers.*.covariance.order=[P, 142]")
    _boss_row(v, "P + Q0 + BAO", without[0], "tracers.*.covariance.order=[P, Q0, 62, BAO]")
    _boss_row(v, "All, with n_s free", "cosmology.vary.n_s={uniform: [0.5, 1.3]}")
    _boss_row(v, "All, with B2 and B4", *(each for patch in PATCHES for each in _with_multipoles(v, patch)))


def eboss(v):
    """eBOSS's LRGs, ELGs and their cross-spectrum: the data, and the mean of the EZmocks with the data's errors."""
    fit = v.fit("eboss_lrg_elg", folder="eboss")
    _show(v, "The data", fit)
    _show_reference(v, "The published result", EBOSS)
    for name, (mean, error) in zip(NAMES, EBOSS, strict=True):
        v.hold(f"  {name} less the published one / σ", shift(fit, name, mean) * width(fit, name) / error, -0.7, 0.7)
    overrides = []
    for sample, factor in zip(SAMPLES, MOCK_WINDOWS, strict=True):
        window = np.loadtxt(_data(f"eboss_lrg_elg/win_{sample}.txt"))
        window[:, 1:] *= factor
        overrides.append(f"tracers.{sample}.data.file={_data(f'eboss_lrg_elg/ezmock_mean/{sample}_P.txt')}")
        overrides.append(f"tracers.{sample}.window.multipoles={_saved(v, f'window_{sample}.npy', window)}")
    truth = "cosmology.vary.omega_b={normal: [0.02214, 0.00038]}", "cosmology.fiducial.n_s=0.9611"
    massless = "cosmology.fiducial.m_nu=0", "cosmology.fiducial.omega_cdm=0.11891"
    fit = v.fit("eboss_lrg_elg", *overrides, *truth, *massless, folder="eboss")
    _show(v, "The EZmocks' mean", fit)
    for name, value in zip(NAMES, EZMOCK, strict=True):
        v.hold(f"  {name} less the truth / σ", shift(fit, name, value), -1, 1)


def _mock_suites(v, name, file):
    """Return a suite of the spectra of BOSS-like mocks, and one of their bispectra."""
    mocks = np.load(_data(f"boss_pqb/mocks/{file}.npz"))
    spectra = {"k": mocks["k"]} | {f"P{2 * row}": mocks["P"][:, row].T for row in range(3)}
    bispectra = {f"k{side + 1}": mocks["triangles"][:, side] for side in range(3)} | {"B0": mocks["B"][:, 0].T}
    power, bispectrum = (
        {key: _saved(v, f"{name}_{key}.npy", values) for key, values in tables.items()}
        for tables in (spectra, bispectra)
    )
    return {
        name: {"spectra": {"tables": power}},
        f"{name}_B": {"spectra": {"tables": bispectrum, "poisson": True}, "same_mocks_as": name},
    }


def nseries(v):
    """The mean of the 84 cut-sky Nseries mocks with the errors of ten, under the default priors."""
    observables = {
        "P": {"data": {"suite": "nseries"}, "ells": [0, 2, 4], "range": [0.01, 0.2]},
        "B": {"data": {"suite": "nseries_B"}, "ells": [0], "range": [0.01, 0.08]},
    }
    covariance = {"suite": "patchy", "suites": {"B": "patchy_B"}, "scale": NSERIES_VARIANCE / 10}
    tracer = {"z": 0.56, "nbar": 3e-4, "fiducial": BOSS_DISTANCES, "observables": observables, "covariance": covariance}
    vary = {"ln10As": {"uniform": [2, 4]}, "h": {"uniform": [0.55, 0.85]}, "omega_cdm": {"uniform": [0.07, 0.17]}}
    settings = {
        "cosmology": {"fiducial": NSERIES, "vary": vary},
        "model": {"basis": "eastcoast"},
        "suites": _mock_suites(v, "nseries", "nseries") | _mock_suites(v, "patchy", "patchy_ngc_z3"),
        "tracers": {"CMASS": tracer},
    }
    file = _saved(v, "nseries.yaml", settings)
    both = v.fit(file, folder="nseries")
    alone = v.fit(file, "tracers.CMASS.observables.B=null", "tracers.CMASS.covariance.suites={}", folder="nseries")
    _show(v, "P", alone)
    _show(v, "P + B0", both)
    for name, truth in zip(NAMES, NSERIES_TRUTH, strict=True):
        v.hold(f"  {name} less the truth / σ", shift(both, name, truth), -1.5, 1.5)
    v.hold("  the width of σ8 with B0, over that without", width(both, "sigma8") / width(alone, "sigma8"), upper=1)


def box(v):
    """b1 from B0 of the Nseries boxes at their true cosmology, with the errors of one, cut sharply and with TE."""
    stored = np.load(_data("nseries_box_bk/nseries_dvs.npz"))
    count = len(stored["nseries_tr0"])
    table = _saved(v, "box.npy", np.column_stack([stored["nseries_tr0"], stored["nseries_mean"][:count]]))
    tracer = {
        "z": 0.5,
        "nbar": 3e-4,
        "data": {"file": table, "columns": ["k3", "k2", "k1", "B0"], "bin_width": 0.01, "poisson": False},
        "ells": [0],
        "range": [0.02, 0.12],
        "covariance": {"file": _saved(v, "box_covariance.npy", stored["nseries_cov"][:count, :count])},
    }
    settings = {
        "cosmology": {"fiducial": NSERIES, "vary": {}},
        "model": {"basis": "eastcoast"},
        "tracers": {"CMASS": tracer},
    }
    file = _saved(v, "box.yaml", settings)
    for label, error in (("sharp", "theory_error=null"), ("TE", "theory_error={}")):
        fits, _ = v.scan(file, "tracers.CMASS.range.1", (0.06, 0.08, 0.1, 0.12), error, folder="box")
        v.row(label, {f"b1 to k = {cut}": estimate(fit, "CMASS.b1") for cut, fit in fits.items()})


if __name__ == "__main__":
    sections = {"boss": [boss, boss_rows], "eboss": [eboss], "nseries": [nseries], "box": [box]}
    main(__doc__, [boss, boss_rows, eboss, nseries, box], sections)
