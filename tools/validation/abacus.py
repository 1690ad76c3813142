"""The main fit on the DESI Abacus mocks against independent results. Needs HPCLSS_DATA and MultiNest."""

import json

from tools.harness import ROOT, largest_shift, main, shift

REFERENCE = json.loads((ROOT / "tests/reference/abacus.json").read_text())
TRACERS = ("LRG", "ELG", "QSO")
COSMOLOGY = ("ln10As", "h", "omega_cdm", "omega_b")
SAMPLED = (*COSMOLOGY, *(f"{tracer}.{bias}" for tracer in TRACERS for bias in ("b1", "b2")))


def theory_error(v):
    """Theoretical error to k = 0.30, and a sharp cut there."""
    fit = v.fit("desi_abacus", "sampler.name=multinest")
    for name, allowed, width in [("ln10As", 0.35, 1.43), ("h", 0.7, 0.79), ("omega_cdm", 0.7, 2.30)]:
        v.hold(f"{name}: shift from the truth / σ", shift(fit, name), -allowed, allowed)
        v.hold(
            f"{name}: width in percent",
            100 * fit["parameters"][name]["std"] / fit["fiducial"][name],
            0.9 * width,
            1.1 * width,
        )
    v.hold("emulator χ²", fit["emulator_chi2"], upper=0.1)
    v.hold("ln Z less the importance-sampling value", fit["log_evidence"] - fit["importance_log_evidence"], -0.4, 0.4)
    v.hold("error of ln Z", fit["log_evidence_error"], upper=0.15)
    v.hold("sharp cut: shift of ln10As / σ", shift(v.fit("desi_abacus", "theory_error=null"), "ln10As"), 1.7, 2.1)


def sharp_cut(v):
    """A sharp cut at k = 0.20, against PyBird."""
    for name, reference in REFERENCE["posteriors"].items():
        dropped = [f"tracers.{tracer}=null" for tracer in TRACERS if name not in (tracer, "joint")]
        whole_shells = "tracers.*.mode_averaged=false"  # as in the reference
        fit = v.fit("desi_abacus", "theory_error=null", "tracers.*.range=[0.02, 0.2]", whole_shells, *dropped)
        found, sigma = fit["parameters"], reference["sigma"]
        v.hold(
            f"{name}: largest shift of a mean / σ",
            max(abs(found[p]["mean"] - reference["mean"][p]) / sigma[p] for p in sigma),
            upper=0.2,
        )
        v.hold(
            f"{name}: largest change of a width, percent",
            max(100 * abs(found[p]["std"] / sigma[p] - 1) for p in sigma),
            upper=7,
        )
        v.hold(f"{name}: best χ² less PyBird's", fit["chi2"] - reference["bestfit_chi2_data"], -0.3, 0.3)
        v.hold(f"{name}: emulator χ²", fit["emulator_chi2"], upper=0.1)


def samplers(v):
    """emcee against MultiNest."""
    nested, ensemble = (v.fit("desi_abacus", f"sampler.name={name}") for name in ("multinest", "emcee"))
    v.hold("largest shift of a mean / σ", largest_shift(nested, ensemble, SAMPLED), upper=0.15)


def full_grid(v):
    """The full 9⁴ grid against the default one."""
    default, full = v.fit("desi_abacus"), v.fit("desi_abacus", "grid.design=full", folder="full")
    v.hold("largest shift of a mean / σ", largest_shift(default, full, SAMPLED), upper=0.1)
    v.hold("emulator χ²", full["emulator_chi2"], upper=0.1)


if __name__ == "__main__":
    main(__doc__, [theory_error, sharp_cut, samplers, full_grid])
