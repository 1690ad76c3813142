"""Real data, coverage and projection effects. Needs HPCLSS_DATA."""

import json

from scipy.stats import chi2

from tools.harness import estimate, largest_shift, main

NAMES = ("ln10As", "h", "omega_cdm")
PUBLISHED = {"h": (0.679, 0.011), "Omega_m": (0.295, 0.010), "sigma8": (0.721, 0.043)}  # arXiv:1909.05277


def boss(v):
    """BOSS DR12 in both bases, with a sharp cut at 0.25 and with theoretical error."""
    published = {name: f"{mean:.3f} ± {error:.3f}" for name, (mean, error) in PUBLISHED.items()}
    v.row("Published", published | {"best sigma8": "", "χ² / dof": ""})
    errors = {"sharp cut": "null", "calibrated error": "{envelope: calibrated}", "inferred error": "{}"}
    for label, error in errors.items():
        fits = {
            basis: v.fit("boss_dr12", f"theory_error={error}", f"model.basis={basis}", f"model.priors={priors}")
            for basis, priors in (("westcoast", "boss_maxf"), ("eastcoast", "boss"))
        }
        for basis, fit in fits.items():
            cells = {name: estimate(fit, name) for name in PUBLISHED}
            cells["best sigma8"] = f"{fit['parameters']['sigma8']['best_fit']:.3f}"
            cells["χ² / dof"] = f"{fit['chi2']:.0f} / {fit['dof']}"
            v.row(f"{basis}, {label}", cells)
            v.hold(f"{basis}, {label}: chance of a higher χ²", chi2(fit["dof"]).sf(fit["chi2"]), 0.01)
        v.hold(
            f"{label}: largest shift between the bases / σ",
            largest_shift(*fits.values(), (*NAMES, *PUBLISHED)),
            upper=1,
        )


def coverage(v):
    """Every Abacus LRG box and 200 EZmocks, each fitted alone: cut at 0.20, and to 0.30 with theoretical error."""
    sharp, minutes = ("theory_error=null", "tracers.LRG.range.1=0.2"), 0
    suites = {
        "abacus": ("1-25", "tracers.LRG.calibration.select=1-25"),  # the scan leaves out the box that it fits
        "ezmock": (
            "1-200",
            "tracers.LRG.calibration={suite: ezmock, select: 201-1000}",
            "tracers.LRG.covariance.select=201-1000",
        ),
    }
    for suite, (mocks, *settings) in suites.items():
        for label, cut in (("sharp", sharp), ("TE", ())):
            _, seconds = v.scan(
                "abacus_out_of_sample",
                "mock",
                [mocks],
                f"tracers.LRG.data.suite={suite}",
                *settings,
                *cut,
                "sampler.runs=1",
                folder="coverage",
            )
            minutes += seconds / 60
            for name, found in json.loads((v.output / "coverage/scans/mock/scan.json").read_text())["coverage"].items():
                if name in NAMES:
                    cells = {"bias": f"{found['bias']:+.2f}", "scatter": f"{found['scatter']:.2f}"}
                    cells |= {f"in {level}%": f"{found[f'covered_{level}']:.1%}" for level in (68, 95)}
                    v.row(f"{suite}, {label}, {name}", cells)
                    if suite == "ezmock":
                        v.hold(f"{label}: 68% intervals of {name} that hold the truth", found["covered_68"], 0.58, 0.78)
    v.hold_time("minutes", minutes, upper=30)


def projection(v):
    """wCDM on the Abacus means: the posterior, the profile likelihood and the Jeffreys prior."""
    plain, jeffreys = v.fit("desi_wcdm", "profile=[w0, h, ln10As]"), v.fit("desi_wcdm", "model.jeffreys=true")
    for name, profile in plain["profiles"].items():
        lower, upper = profile["interval_68"]
        cells = {
            "truth": f"{plain['fiducial'][name]:.3f}",
            "posterior": estimate(plain, name),
            "with the Jeffreys prior": estimate(jeffreys, name),
            "best fit": f"{plain['parameters'][name]['best_fit']:.3f}",
            "profile, 68%": f"{lower:.3f} to {upper:.3f}",
        }
        v.row(name, cells)
        v.hold(f"{name}: the truth, within the profile's interval", plain["fiducial"][name], lower, upper)


if __name__ == "__main__":
    parts = [boss, coverage, projection]
    main(__doc__, parts, sections={part.__name__: [part] for part in parts})
