"""The analyses of Lai et al. (2024), with each of our values beside the paper's. Needs HPCLSS_DATA."""

import time
from dataclasses import replace

import numpy as np

import hpclss
from tools.harness import ROOT, estimate, largest_shift, main, shift, width

TRACERS = ("LRG", "ELG", "QSO")
CUTS = ("0.14", "0.20", "0.28")
LCDM = ("ln10As", "h", "omega_cdm", "omega_b")
SHAPE = ("alpha_perp", "alpha_par", "fsigma8", "m")
PRECISE_RUNS = 96  # they give a width to 0.25%, which Table 10 needs, as it is within 1% of its limit
SHAPEFIT_ALONE = ("method=shapefit", "cosmology.vary={}")

# The paper's shifts from the truth and their widths (the mean of its two errors), in percent; for m, in hundredths.
TABLE_5 = {
    "LRG": [
        [(-0.3, 1.25), (0.6, 2.5), (-0.4, 6.2), (-0.9, 3.45)],
        [(-0.38, 0.855), (0.8, 1.75), (0.1, 4.8), (-1.2, 2.9)],
        [(-0.8, 0.68), (2.2, 1.6), (1.8, 4.45), (0.3, 2.45)],
    ],
    "ELG": [
        [(-0.5, 1.3), (0.7, 2.35), (-0.8, 4.25), (-1.4, 4.0)],
        [(-0.41, 0.79), (0.3, 1.6), (-0.2, 3.2), (-1.8, 3.3)],
        [(-0.64, 0.575), (1.0, 1.35), (1.1, 2.75), (0.3, 2.8)],
    ],
    "QSO": [
        [(-0.5, 2.15), (0.4, 3.35), (-2.3, 8.05), (-1.3, 4.2)],
        [(-0.2, 1.6), (0.2, 2.6), (-1.6, 6.4), (-1.3, 3.65)],
        [(-0.6, 1.35), (1.1, 2.45), (-0.6, 5.9), (-0.9, 3.0)],
    ],
}
TABLE_6 = {
    "LRG": [
        [(0.7, 3.15), (0.2, 1.6), (-1.5, 4.25), (0.1, 1.65)],
        [(0.7, 2.8), (0.2, 1.15), (-1.0, 3.5), (0.1, 1.65)],
        [(4.6, 2.2), (0.1, 1.15), (-1.4, 3.55), (0.1, 1.7)],
    ],
    "ELG": [
        [(-0.1, 2.95), (0.2, 1.75), (0.2, 5.75), (0.0, 1.7)],
        [(-0.1, 2.3), (0.3, 1.15), (-1.2, 4.15), (0.1, 1.7)],
        [(1.0, 1.8), (0.49, 1.0), (1.2, 3.95), (-0.1, 1.7)],
    ],
    "QSO": [
        [(-0.5, 3.95), (0.9, 3.25), (-2.2, 5.3), (-0.1, 1.65)],
        [(-0.9, 3.55), (0.3, 2.45), (-1.3, 4.75), (0.0, 1.6)],
        [(0.0, 2.95), (1.0, 2.2), (-1.5, 4.1), (0.1, 1.65)],
    ],
}
TABLE_10 = [(-1.0, 2.85), (-0.11, 1.035), (-1.7, 3.7), (-0.5, 1.65)]
# Widths in Tables 4, 7 and 12: full modelling, then ShapeFit.
JOINT = {
    "desi_lcdm": {
        "ln10As": (0.0455, 0.043),
        "h": (0.0057, 0.0058),
        "omega_cdm": (0.00285, 0.00265),
        "omega_b": (0.000375, 0.00037),
        "sigma8": (0.016, 0.016),
        "Omega_m": (0.0065, 0.006),
        "S8": (0.0195, 0.019),
    },
    "desi_wcdm": {
        "ln10As": (0.0705, 0.0715),
        "h": (0.022, 0.0225),
        "omega_cdm": (0.0029, 0.0028),
        "omega_b": (0.00037, 0.000375),
        "w0": (0.0915, 0.0885),
    },
    "desi_ocdm": {
        "ln10As": (0.099, 0.1005),
        "h": (0.0105, 0.011),
        "omega_cdm": (0.0029, 0.00275),
        "omega_b": (0.00037, 0.00038),
        "Omega_k": (0.0265, 0.0335),
    },
}


def only(tracer):
    return [f"tracers.{other}=null" for other in TRACERS if other != tracer]


def mean_error(fit, name):
    """Return what the paper's tables give: the mean of the upper and lower errors, or half the 68% interval."""
    lower, upper = fit["parameters"][name]["interval_68"]
    return (upper - lower) / 2


def against_table(v, label, fit, names, printed):
    """Hold a fit against a row of the paper. Return each centre's difference in σ, with the ratio of the widths."""
    entries = []
    for name, (centre, error) in zip(names, printed, strict=True):
        unit = 0.01 * (1 if name.endswith(".m") else fit["fiducial"][name])
        ours, our_error = shift(fit, name) * width(fit, name) / unit, mean_error(fit, name) / unit
        v.hold(f"{label} {name}: {ours:+.2f} against {centre:+.2f}, in σ", (ours - centre) / error, -0.5, 0.5)
        v.hold(f"{label} {name}: ± {our_error:.2f} against {error:.2f}, ratio", our_error / error, 0.85, 1.15)
        entries.append(((ours - centre) / error, our_error / error))
    return entries


def summarise(v, label, entries):
    differences, ratios = np.transpose(entries)
    cells = {
        "entries": len(entries),
        "largest difference of a centre": f"{np.abs(differences).max():.2f}σ",
        "widths over the paper's": f"{ratios.min():.2f} to {ratios.max():.2f}",
    }
    v.row(label, cells)


def table_5(v):
    """Table 5: ShapeFit for each tracer."""
    fits, _ = v.scan("desi_lcdm", "k_max", CUTS, *SHAPEFIT_ALONE)
    entries = []
    for tracer, rows in TABLE_5.items():
        for cut, printed in zip(CUTS, rows, strict=True):
            entries += against_table(v, cut, fits[cut], [f"{tracer}.{name}" for name in SHAPE], printed)
    summarise(v, "Table 5: ShapeFit", entries)


def table_6(v):
    """Table 6: full modelling of each tracer."""
    entries = []
    for tracer, rows in TABLE_6.items():
        fits, _ = v.scan("desi_lcdm", "k_max", CUTS, *only(tracer))
        for cut, printed in zip(CUTS, rows, strict=True):
            entries += against_table(v, f"{cut} {tracer}", fits[cut], LCDM, printed)
    summarise(v, "Table 6: full modelling", entries)


def joint(v):
    """Tables 4, 7 and 12: the three tracers together, by both methods."""
    for file, printed in JOINT.items():
        fits = [v.fit(file, f"method={method}") for method in ("full", "shapefit")]
        for name, errors in printed.items():
            cells = {}
            for method, fit, error in zip(("full modelling", "ShapeFit"), fits, errors, strict=True):
                cells[method] = f"{estimate(fit, name)} ({error:g})"
                v.hold(f"{file} {method} {name}: width over the paper's", mean_error(fit, name) / error, 0.8, 1.2)
            v.row(f"{file}, {name}", cells)
            gap = fits[0]["parameters"][name]["best_fit"] - fits[1]["parameters"][name]["best_fit"]
            v.hold(
                f"{file} {name}: between the methods' best fits, in σ",
                2 * gap / sum(width(f, name) for f in fits),
                -0.7,
                0.7,
            )


def hexadecapole(v):
    """Widths with P4 over widths without."""
    alphas = [f"{tracer}.alpha_{axis}" for tracer in TRACERS for axis in ("par", "perp")]
    for overrides, names, limits in [
        (SHAPEFIT_ALONE, alphas, (0, 0.97)),
        ((), LCDM[:3], (0.9, 1.05)),
        (("cosmology.vary.w0={uniform: [-1.5, -0.5]}",), ["w0"], (0, 0.97)),
        (("cosmology.vary.Omega_k={uniform: [-0.25, 0.25]}",), ["Omega_k"], (0, 0.97)),
    ]:
        with_p4, without = (
            v.fit("desi_hexadecapole", *overrides, f"tracers.*.ells={ells}") for ells in ([0, 2, 4], [0, 2])
        )
        for name in names:
            v.hold(f"{name}: width with P4 over that without", width(with_p4, name) / width(without, name), *limits)


def minimal_freedom(v):
    """Widths under BOSS MinF over widths under BOSS MaxF."""
    for overrides, names in [(SHAPEFIT_ALONE, [f"{tracer}.m" for tracer in TRACERS]), ((), ["omega_cdm"])]:
        least, most = (v.fit("desi_lcdm", *overrides, f"model.priors={name}") for name in ("boss_minf", "boss_maxf"))
        for name in names:
            v.hold(f"{name}: width under MinF over that under MaxF", width(least, name) / width(most, name), upper=0.97)


def correlation(v):
    """Table 10 at s_min = 30, and ξ against P(k)."""
    precise = replace(v, runs=PRECISE_RUNS)
    fit = precise.fit("desi_xi")
    summarise(v, "Table 10: ξ from s = 30", against_table(v, "ξ", fit, LCDM, TABLE_10))
    uncorrected = precise.fit("desi_xi", "tracers.LRG.covariance.mocks=null")
    entries = against_table(v, "ξ, no mock factors", uncorrected, LCDM, TABLE_10)
    summarise(v, "The same without the Hartlap and Percival factors", entries)
    v.hold("largest shift from the P(k) fit / σ", largest_shift(fit, v.fit("desi_lcdm", *only("LRG")), LCDM), upper=0.7)


def options(v):
    """Appendices B and D, with the covariance of the mean of 25 boxes as there."""
    of_mean = (*only("LRG"), "tracers.LRG.covariance.scale=1")
    fits = [v.fit("desi_lcdm", *of_mean, f"model.marginalise={choice}") for choice in ("true", "false")]
    v.hold("marginalised against sampled: largest shift / σ", largest_shift(*fits, LCDM), upper=0.15)
    for label, settings in [
        ("one box, three tracers", ()),
        ("25 boxes, ELG", (*only("ELG"), "tracers.ELG.covariance.scale=0.04")),
    ]:
        fits = [
            v.fit("desi_shapefit", *settings, f"shapefit.dewiggle={m}")
            for m in ("eisenstein_hu", "polynomial", "spectral")
        ]
        v.hold(
            f"de-wiggling, {label}: largest shift / σ",
            max(largest_shift(a, b, LCDM) for a in fits for b in fits),
            upper=0.3,
        )
    fits = [v.fit("desi_shapefit", f"shapefit.conversion={kind}") for kind in ("gaussian", "samples")]
    v.hold("Gaussian conversion against the samples': largest shift / σ", largest_shift(*fits, LCDM), upper=0.3)


def variations(v):
    """Other ways to do ShapeFit against the default, and the fits beyond the paper against the truth."""
    default = v.fit("desi_shapefit")
    template = "{h: 0.69, omega_b: 0.02237, omega_cdm: 0.123, ln10As: 3.0, n_s: 0.9649, m_nu: 0.06}"
    for setting in ("shapefit.loops=exact", f"shapefit.template={template}"):
        v.hold(
            f"{setting.partition('=')[0]}: largest shift / σ",
            largest_shift(default, v.fit("desi_shapefit", setting), LCDM),
            upper=0.7,
        )
    tilted = v.fit("desi_lcdm", *SHAPEFIT_ALONE, *only("LRG"), "shapefit.vary.n={uniform: [-0.4, 0.4]}")
    v.hold(f"LRG.n ± {width(tilted, 'LRG.n'):.3f}: shift / σ", shift(tilted, "LRG.n"), -1, 1)
    for method in ("full", "shapefit"):
        fit = v.fit(
            "desi_lcdm",
            f"method={method}",
            "cosmology.vary.n_s={uniform: [0.8, 1.15]}",
            "cosmology.vary.m_nu={uniform: [0, 1]}",
        )
        cells = {
            "n_s": estimate(fit, "n_s"),
            "end of the 95% interval of m_nu": f"{fit['parameters']['m_nu']['interval_95'][1]:.2f} eV",
            "emulator χ²": f"{fit['emulator_chi2']:.3f}",
        }
        v.row(f"{method}, with n_s and m_nu free", cells)
        v.hold(f"{method}: n_s ± {width(fit, 'n_s'):.3f}: shift / σ", shift(fit, "n_s"), -2, 2)
    fit = v.fit("desi_w0wacdm", "method=shapefit")
    v.hold(f"w0wa by ShapeFit: w0 ± {width(fit, 'w0'):.2f}: shift / σ", shift(fit, "w0"), -2, 2)


def dr1(v):
    """DESI DR1's published ShapeFit and BAO results."""
    fit = v.fit("desi_dr1")
    v.row("DESI DR1", {name: estimate(fit, name) for name in fit["parameters"]})
    v.hold(f"best χ², for {fit['dof']} degrees of freedom", fit["chi2"], upper=2 * fit["dof"])


def speed(v):
    """From nothing, each in a folder of its own. Remove those to time them again."""
    for file, minutes in [("desi_wcdm", 10), ("desi_w0wacdm", 10), ("desi_shapefit", 5)]:
        fit = v.fit(file, folder=file, command="run")
        v.hold_time(f"{file}: minutes", fit["seconds"] / 60, upper=minutes)
        v.hold(f"{file}: emulator χ²", fit["emulator_chi2"], upper=0.1)
    likelihood = hpclss.load_likelihood(ROOT / "params/desi_shapefit.yaml", [f"output={v.output / 'desi_shapefit'}"])
    point, start = np.array([fit["parameters"][name]["mean"] for name in likelihood.names]), time.perf_counter()
    for _ in range(10_000):
        likelihood(point)
    v.hold_time("ShapeFit likelihood of three tracers, µs a call", 100 * (time.perf_counter() - start), upper=450)


if __name__ == "__main__":
    main(
        __doc__,
        [table_5, table_6, joint, hexadecapole, minimal_freedom, correlation, options, variations, dr1, speed],
        sections={
            "tables": [table_5, table_6, correlation],
            "joint": [joint],
            "choices": [hexadecapole, minimal_freedom, options, variations],
            "dr1": [dr1],
        },
    )
