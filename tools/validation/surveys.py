"""Real data, coverage and projection effects. Needs HPCLSS_DATA."""

import json

from scipy.stats import chi2

from tools.harness import largest_shift, main, shift, width

NAMES = ("ln10As", "h", "omega_cdm")
PUBLISHED = {"h": (0.679, 0.011), "Omega_m": (0.295, 0.010), "sigma8": (0.721, 0.043)}  # arXiv:1909.05277


def boss(v):
    """BOSS DR12 in both bases, with a sharp cut at 0.25 and with theoretical error."""
    print(f"{'published':<24}", *(f"{name} {mean:.3f} ± {error:.3f}" for name, (mean, error) in PUBLISHED.items()))
    for label, setting in (("sharp", "theory_error=null"), ("TE", "theory_error={}")):
        fits = {
            basis: v.fit("boss_dr12", setting, f"model.basis={basis}", f"model.priors={priors}")
            for basis, priors in (("westcoast", "boss_maxf"), ("eastcoast", "boss"))
        }
        for basis, fit in fits.items():
            found = (f"{name} {fit['parameters'][name]['mean']:.3f} ± {width(fit, name):.3f}" for name in PUBLISHED)
            print(f"{basis + ', ' + label:<24}", *found)
            print(f"{'':<24}", f"best σ8 {fit['parameters']['sigma8']['best_fit']:.3f}")
            v.hold(
                f"χ² = {fit['chi2']:.0f} for {fit['dof']} dof: chance of more", chi2(fit["dof"]).sf(fit["chi2"]), 0.01
            )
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
                    text = f"{suite} {label} {name}: bias {found['bias']:+.2f}, scatter {found['scatter']:.2f},"
                    text += f" 95%: {found['covered_95']:.2f}, 68%:"
                    v.hold(text, found["covered_68"], *((0.58, 0.78) if suite == "ezmock" else (0, 1)))
    v.hold("minutes", minutes, upper=30)


def projection(v):
    """wCDM on the Abacus means: the posterior, the profile likelihood and the Jeffreys prior."""
    plain, jeffreys = v.fit("desi_wcdm", "profile=[w0, h, ln10As]"), v.fit("desi_wcdm", "model.jeffreys=true")
    for name, profile in plain["profiles"].items():
        for label, fit in (("posterior", plain), ("Jeffreys", jeffreys)):
            found = fit["parameters"][name]
            print(
                f"{name:<7}{label:<10} {found['mean']:.3f} ± {found['std']:.3f}",
                f"({shift(fit, name):+.2f}σ), best {found['best_fit']:.3f}",
            )
        lower, upper = profile["interval_68"]
        v.hold(f"{name:<7}profile    {lower:.3f} to {upper:.3f}; the truth", plain["fiducial"][name], lower, upper)


if __name__ == "__main__":
    main(__doc__, [boss, coverage, projection])
