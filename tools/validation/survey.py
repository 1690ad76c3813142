"""Cut-sky mocks on DESI DR1's northern footprint, against their window and Gaussian covariance. Needs HPCLSS_DATA."""

import os
from pathlib import Path

import numpy as np
import yaml
from scipy.stats import chi2

from hpclss.config.load import load_analysis
from hpclss.cosmology import solve_once
from hpclss.pipeline.suites.measuring import measure
from hpclss.pipeline.suites.mock_sets import mean_of
from hpclss.pipeline.suites.surveys.cut_sky import outline_boxes
from hpclss.runner.folder import stored_results
from hpclss.runner.runner import Runner
from hpclss.survey.window import survey_window
from tools.harness import main, shift

MOCKS = 300
REDSHIFTS = (0.2, 0.3)
BOX_SIZE = 1280  # Mpc/h
NBAR = 4e-4
K_MAX = 0.2
FIDUCIAL = {"h": 0.6736, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10As": 3.0364, "n_s": 0.9649, "m_nu": 0.06}
VARIED = {"ln10As": [2.0364, 4.0364], "h": [0.5536, 0.7936], "omega_cdm": [0.08, 0.16]}
RARE = 1e-3  # the chance of a χ² that counts as a failure


def suites(shuffled):
    """The survey, and the periodic boxes with its phases in bins that cover the window's theory."""
    boxes = {
        "generate": {"count": MOCKS, "seed": 1, "b1": 1.5},
        "box_size": BOX_SIZE,
        "z": sum(REDSHIFTS) / 2,
        "cosmology": dict(FIDUCIAL),
    }
    footprint = Path(os.environ["HPCLSS_DATA"]).resolve() / "desi_dr1_footprint/bright_completeness.csv"
    cut_sky = {
        "footprint": {"file": str(footprint), "ra": [90, 300]},
        "nz": [[REDSHIFTS[0], NBAR], [REDSHIFTS[1], NBAR / 2]],
        "randoms": 20 if shuffled else 100,
        "shuffled": shuffled,
    }
    return {
        "sky": boxes | {"cut_sky": cut_sky, "bin_width": 0.01, "k_max": K_MAX},
        "boxes": boxes | {"nbar": NBAR, "bin_width": 0.005, "k_max": 2 * K_MAX},
    }


def written(v, name, **settings):
    cosmology = {"fiducial": FIDUCIAL, "vary": {key: {"uniform": span} for key, span in VARIED.items()}}
    path = v.output / f"{name}.yaml"
    path.write_text(yaml.safe_dump({"cosmology": cosmology, **settings}))
    return path


def true_spectrum(boxes, suite, k):
    """The boxes' mean multipoles at `k`, interpolated as ratios to the linear spectrum."""
    linear = solve_once(suite.cosmology, (suite.z,)).spectrum(suite.z)
    filled = boxes.modes > 0
    ratios = boxes.poles[:, filled] / np.interp(boxes.k[filled], linear.k, linear.p)
    return np.array([np.interp(k, boxes.k[filled], ratio) for ratio in ratios]) * np.interp(k, linear.k, linear.p)


def compare(v, shuffled):
    path = written(v, "shuffled" if shuffled else "true", suites=suites(shuffled))
    output, _ = v.command("measure", path)
    analysis = load_analysis(path)
    measured = measure(analysis, Runner(cache=stored_results(output), quiet=True), unused_too=True)
    suite = analysis.suites["sky"]
    geometry = measured.sets["sky"].geometry
    mocks = list(measured.mocks["sky"].values())
    (window,) = geometry.windows
    theory = true_spectrum(mean_of(list(measured.mocks["boxes"].values())), suite, window.theory_k)
    mean = mean_of(mocks).poles + window.offset
    filled = np.tile(window.modes > 0, 3)
    of_mean = geometry.covariance[np.ix_(filled, filled)] / MOCKS

    def misfit(candidate):
        difference = (mean - candidate.predict(theory)).ravel()[filled]
        return difference @ np.linalg.solve(of_mean, difference)

    limit = chi2.isf(RARE, filled.sum())
    v.hold(
        f"χ² of the mean of {MOCKS}, {filled.sum()} values, {window.constraint} constraint", misfit(window), 0, limit
    )
    randoms = outline_boxes("sky", suite).survey.randoms(0)
    v.hold("the same with no constraint", misfit(survey_window(randoms, geometry.references[0], "none")), limit)

    variances = np.var([mock.poles for mock in mocks], axis=0, ddof=1)
    analytic = geometry.covariance.diagonal().reshape(variances.shape)
    inside = np.flatnonzero(window.k > 0.03)
    print(f"One bin's variance is known to {np.sqrt(2 / (MOCKS - 1)):.0%}, so neighbouring bins are averaged.")
    for row, ell in enumerate(window.ells):
        for bins in np.array_split(inside, 3):
            label = f"analytic variance over the mocks', P{ell}, k = {window.k[bins[0]]:.3f}-{window.k[bins[-1]]:.3f}"
            v.hold(label, 1 / np.mean(variances[row, bins] / analytic[row, bins]), 0.85, 1.15)


def true_randoms(v):
    """Randoms with the true n(z): the mocks' mean is the window times their boxes' mean."""
    compare(v, shuffled=False)


def shuffled_randoms(v):
    """The same, with randoms that take each mock's redshifts."""
    compare(v, shuffled=True)


def recovery(v):
    """A fit of the mocks' mean with one survey's covariance, and with the theoretical error that it infers."""
    sky = suites(shuffled=False)["sky"]
    tracer = {
        "z": sky["z"],
        "nbar": NBAR,
        "data": {"suite": "sky"},
        "covariance": {"survey": True},
        "range": [0.02, K_MAX],
    }
    fit = v.fit(
        written(v, "recovery", suites={"sky": sky}, tracers={"BGS": tracer}, theory_error={"envelope": "inferred"})
    )
    for name in VARIED:
        v.hold(f"{name}: the mean less the input, in σ of one survey", shift(fit, name), -0.3, 0.3)


if __name__ == "__main__":
    main(__doc__, [true_randoms, shuffled_randoms, recovery])
