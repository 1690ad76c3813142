"""Compare generated mocks with linear theory, with DESI's EZmocks, and with a one-loop fit.

    python -m tools.validation.mocks [--mocks 200] [--tracer LRG] [--record]

The EZmock spectra are read from HPCLSS_DATA. The exit status is 1 if a comparison is out of tolerance.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from tqdm import trange

from hpclss import Cosmology, LinearSpectrum, Model, measure_power
from hpclss.core import Array, Measurement
from hpclss.covariance.gaussian import kaiser_multipoles
from hpclss.measure.catalogue import to_redshift_space
from hpclss.mocks import Recipe, generate
from hpclss.theory.bases.westcoast import boss_maxf
from hpclss.theory.basis import Sample
from hpclss.theory.geometry import in_bins
from tools.harness import Validation, add_record_option, command_line

TRUTH = {"h": 0.6736, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10As": 3.0364, "n_s": 0.9649, "m_nu": 0.06}
TRACERS = {"LRG": (0.8, 2.0, 1.002e-3), "ELG": (1.1, 1.25, 1e-3), "QSO": (1.4, 2.15, 1.27e-4)}  # z, b1, nbar
STEPS = {"ln10As": 0.05, "h": 0.005, "omega_cdm": 0.003}  # the fitted parameters, and the steps of their derivatives
BOX_SIZE, EZMOCK_BOX_SIZE = 1000.0, 2000.0
EDGES = 0.005 * np.arange(51)  # the EZmocks' bins


def measure_mocks(tracer: str, count: int) -> list[Measurement]:
    z, b1, nbar = TRACERS[tracer]
    theory = Cosmology(**TRUTH).solve([z])
    linear = theory.spectrum(z)
    recipe = Recipe(BOX_SIZE, nbar, b1)
    spectra = []
    for seed in trange(count, desc=tracer, disable=None):
        galaxies = to_redshift_space(generate(linear, recipe, seed), "z")
        spectra.append(measure_power(galaxies.positions, BOX_SIZE, EDGES, (0, 2), threads=1))
    return spectra


def report(v: Validation, what: str, value: float, target: float, tolerance: float, error: float) -> None:
    v.hold(f"{what}, known to ±{error:.2g}", value, target - tolerance, target + tolerance)


def discreteness(linear: LinearSpectrum, b1: float) -> Array:
    """Kaiser's P0 and P2 summed over the box's own modes, less their integrals over each bin; shape (2, bins)."""
    highest = int(EDGES[-1] * BOX_SIZE / (2 * np.pi))
    vectors = 2 * np.pi / BOX_SIZE * (np.indices((2 * highest + 1,) * 3).reshape(3, -1) - highest)
    vectors = vectors[:, vectors.any(axis=0)]
    k = np.linalg.norm(vectors, axis=0)
    mu_squared = (vectors[2] / k) ** 2
    power = (b1 + linear.f * mu_squared) ** 2 * np.interp(k, linear.k, linear.p)
    sums = [np.histogram(k, EDGES, weights=power * factor)[0] for factor in (1, 5 * (3 * mu_squared - 1) / 2)]
    nodes = EDGES[:-1, None] + np.diff(EDGES)[:, None] * (np.arange(20) + 0.5) / 20
    smooth = np.average(np.interp(nodes, linear.k, linear.p), axis=1, weights=nodes**2)
    return sums / np.maximum(np.histogram(k, EDGES)[0], 1) - kaiser_multipoles(smooth, b1, linear.f)[:2]


def compare_with_kaiser(v: Validation, spectra: list[Measurement], tracer: str) -> None:
    z, b1, _ = TRACERS[tracer]
    linear, k = Cosmology(**TRUTH).linear(z), spectra[0].k
    weights = spectra[0].modes * ((k > 0.02) & (k < 0.05))
    kaiser = kaiser_multipoles(np.interp(k, linear.k, linear.p), b1, linear.f)[:2]
    ratios = np.array([np.average(spectrum.poles / kaiser, axis=1, weights=weights) for spectrum in spectra])
    means, errors = ratios.mean(axis=0), ratios.std(axis=0) / len(spectra) ** 0.5
    for row, tolerance in enumerate((0.05, 0.15)):
        report(v, f"P{2 * row} / Kaiser, 0.02 < k < 0.05", means[row], 1, tolerance, errors[row])


def compare_with_ezmocks(v: Validation, spectra: list[Measurement], folder: Path) -> None:
    variances = np.var([spectrum.poles for spectrum in spectra], axis=0, ddof=1) * (BOX_SIZE / EZMOCK_BOX_SIZE) ** 3
    for variance, ell in zip(variances, (0, 2), strict=True):
        ratios = variance / np.loadtxt(folder / f"Pk_{ell}.txt")[: len(variance)].var(axis=1, ddof=1)
        for band in range(4):
            inside = ratios[max(10 * band, 2) : 10 * band + 10]  # below k = 0.01 the smaller box has too few modes
            what = f"variance of P{ell} / EZmocks', {0.05 * band:.2f} < k < {0.05 * (band + 1):.2f}"
            report(v, what, inside.mean(), 1, 0.2, inside.std(ddof=1) / len(inside) ** 0.5)


def fit_cosmology(v: Validation, spectra: list[Measurement], tracer: str, k_max: float) -> None:
    """Fit the mean spectrum with one mock's variance, and report each parameter's offset in units of its error."""
    z, b1, nbar = TRACERS[tracer]
    fitted = (spectra[0].k > 0.02) & (spectra[0].k < k_max)
    poles = np.array([spectrum.poles[:, fitted] for spectrum in spectra])
    model = Model(in_bins(spectra[0].bins[fitted]), ells=(0, 2))
    fiducial = Cosmology(**TRUTH).solve([z])
    truth = fiducial.spectrum(z)
    mean = poles.mean(axis=0) - discreteness(truth, b1)[:, fitted]

    def inputs(name: str, step: float) -> Array:
        theory = Cosmology(**TRUTH | {name: TRUTH[name] + step}).solve([z])
        return np.array([*np.log(theory.power[0]), theory.growth_rate[0], *theory.distortion(fiducial, z)])

    centre = np.array([*np.log(truth.p), truth.f, 1, 1])
    slopes = np.array([(inputs(name, step) - inputs(name, -step)) / 2 for name, step in STEPS.items()])
    priors = boss_maxf(Sample("multipoles", (0, 2), nbar))
    widths = {name: priors[name].normal[1] for name in ("b3", "cct", "cr1", "N0", "N_mono", "N_quad")}

    def residuals(x: Array) -> Array:
        *log_power, f, q_par, q_perp = centre + x[:3] @ slopes
        bias = {"b1": x[3], "b2": x[4], "b4": x[4]} | dict(zip(widths, x[5:] * list(widths.values()), strict=True))
        predicted = model(LinearSpectrum(truth.k, np.exp(log_power), f, truth.r_drag), bias, q_par, q_perp)
        return np.append((predicted - mean) / poles.std(axis=0), x[5:])

    def jacobian(x: Array) -> Array:
        """Steps far above the model's rounding, which the default ones are not."""
        return np.transpose([(residuals(x + step) - residuals(x - step)) / 0.1 for step in 0.05 * np.eye(len(x))])

    best = least_squares(residuals, np.array([0, 0, 0, b1, 0.5, *np.zeros(len(widths))]), jacobian)
    errors = np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))
    for (name, step), offset, error in zip(STEPS.items(), best.x, errors, strict=False):
        what = f"{name}: offset / σ to k = {k_max:.2f} (σ = {error * step:.2g})"
        report(v, what, offset / error, 0, 0.5, len(poles) ** -0.5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mocks", type=int, default=200)
    parser.add_argument("--tracer", choices=list(TRACERS), default="LRG")
    add_record_option(parser)
    options = parser.parse_args()
    ezmocks = Path(os.environ.get("HPCLSS_DATA", "")) / "desi_abacus_lrg_pk/ezmock1000"
    if options.tracer == "LRG" and not ezmocks.is_dir():
        parser.error(f"no EZmock spectra in {ezmocks}: set HPCLSS_DATA")
    spectra = measure_mocks(options.tracer, options.mocks)
    validation = Validation(Path())
    compare_with_kaiser(validation, spectra, options.tracer)
    if options.tracer == "LRG":
        compare_with_ezmocks(validation, spectra, ezmocks)
    for k_max in (0.15, 0.20, 0.25):
        fit_cosmology(validation, spectra, options.tracer, k_max)
    if options.record:
        validation.record(f"mocks.{options.tracer}", command_line(parser, options))
    return 1 if validation.misses else 0


if __name__ == "__main__":
    sys.exit(main())
