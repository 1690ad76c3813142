"""Cut-sky mocks on DESI DR1's northern footprint, against their window and Gaussian covariance. Needs HPCLSS_DATA."""

import os
from pathlib import Path

import numpy as np
import yaml
from numpy.polynomial.legendre import legvander
from scipy.stats import chi2
from scipy.stats import f as fisher

from hpclss.config.load import load_analysis
from hpclss.cosmology import solve_once
from hpclss.pipeline.suites.measuring import measure
from hpclss.pipeline.suites.surveys.cut_sky import outline_boxes
from hpclss.runner.folder import stored_results
from hpclss.runner.runner import Runner
from hpclss.survey.lattice import octant_modes, stated_box
from hpclss.survey.window import survey_window
from tools.harness import estimate, main, shift, width

MOCKS = 300
REDSHIFTS = (0.2, 0.3)
BOX_SIZE = 1280  # Mpc/h; the survey spans 1211
NBAR = 4e-4
K_MAX = 0.2
FIDUCIAL = {"h": 0.6736, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10As": 3.0364, "n_s": 0.9649, "m_nu": 0.06}
VARIED = {"ln10As": [1.0, 5.0], "h": [0.45, 0.9], "omega_cdm": [0.04, 0.2]}
FEWEST_MODES = 50  # of a bin of the boxes, for its three multipoles to be told apart
SURVEYS = 25  # whose errors the fit that looks for a bias has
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


def true_spectra(boxes, suite, k):
    """Return each box's P0, P2 and P4 at `k`, with shape (boxes, 3, len(k)).

    The modes of a bin fill the directions unevenly, which mixes the multipoles and puts shot noise in P2 and P4. That
    is undone, and the multipoles are interpolated as ratios to the linear spectrum.
    """
    linear = solve_once(suite.cosmology, (suite.z,)).spectrum(suite.z)
    modes, bins, mirrors = octant_modes(stated_box(BOX_SIZE), np.unique(boxes[0].bins))
    sizes = np.linalg.norm(modes, axis=1)
    legendre = legvander(modes[:, 2] / sizes, 4).T[::2]
    power = np.interp(sizes, linear.k, linear.p)
    used = np.flatnonzero(boxes[0].modes >= FEWEST_MODES)
    noises = np.array([box.shot_noise for box in boxes])
    poles = np.array([box.poles for box in boxes])
    poles[:, 0] += noises[:, None]
    ratios = []
    for index in used:
        rows = bins == index
        projector = np.array([[1], [5], [9]]) * legendre[:, rows] * mirrors[rows] / mirrors[rows].sum()
        signal = poles[:, :, index] - np.outer(noises, projector.sum(axis=1))
        ratios.append(np.linalg.solve(projector @ (legendre[:, rows] * power[rows]).T, signal.T).T)
    to_k = np.array([np.interp(k, boxes[0].k[used], row) for row in np.eye(len(used))])
    return np.stack(ratios, axis=-1) @ to_k * np.interp(k, linear.k, linear.p)


def hotelling(differences):
    """Return the χ² of the mean of `differences` in their own covariance, scaled to have χ²'s distribution."""
    count, size = differences.shape
    mean = differences.mean(axis=0)
    squared = count * mean @ np.linalg.solve(np.cov(differences.T), mean)
    chance = fisher.sf(squared * (count - size) / (size * (count - 1)), size, count - size)
    return chi2.isf(max(chance, 1e-300), size)


def compare(v, shuffled):
    kind = "shuffled" if shuffled else "true"
    path = written(v, kind, suites=suites(shuffled))
    output, _ = v.command("measure", path)
    analysis = load_analysis(path)
    measured = measure(analysis, Runner(cache=stored_results(output), quiet=True), unused_too=True)
    suite = analysis.suites["sky"]
    geometry = measured.sets["sky"].geometry
    (window,) = geometry.windows
    poles = np.array([mock.poles for mock in measured.mocks["sky"].values()]) + window.offset
    theories = true_spectra(list(measured.mocks["boxes"].values()), suite, window.theory_k)

    def differences(candidate):
        return (poles - [candidate.predict(theory) for theory in theories]).reshape(MOCKS, -1)

    limit = round(chi2.isf(RARE, window.offset.size))
    label = f"{kind.capitalize()} randoms"
    own = differences(window)
    v.hold(f"{label}: χ² of {window.offset.size} means, {window.constraint} constraint", hotelling(own), 0, limit)
    v.hold(f"{label}: largest difference, in σ of one survey", np.abs(own.mean(axis=0) / own.std(axis=0)).max(), 0, 0.3)
    randoms = outline_boxes("sky", suite).survey.randoms(0)
    wrong = "global" if shuffled else "none"
    without = differences(survey_window(randoms, geometry.references[0], wrong))
    v.hold(f"{label}: χ² without the {window.constraint} constraint", hotelling(without), limit)

    compare_variances(v, label, poles, geometry.covariance, window)


def compare_variances(v, label, poles, covariance, window):
    """Hold the analytic variances against those of the mocks' `poles`, in three ranges of k above 0.03 h/Mpc.

    One bin's variance is known to 8%, so neighbouring bins are averaged. The mocks also have a trispectrum, which the
    analytic covariance has not. It is smooth in k, and so cancels in the difference of two bins.
    """
    bins = len(window.k)
    ranges = np.array_split(np.flatnonzero(window.k > 0.03), 3)
    spans = [f"k = {window.edges[each[0]]:.2f} to {window.edges[each[-1] + 1]:.2f}" for each in ranges]
    combinations = {"a bin": np.eye(bins), "a bin less the next but one": np.eye(bins)[:-2] - np.eye(bins)[2:]}
    for name, weights in combinations.items():
        used = [each[each < len(weights)] for each in ranges]
        ratios = []
        for row, ell in enumerate(window.ells):
            own = slice(row * bins, (row + 1) * bins)
            analytic = np.diag(weights @ covariance[own, own] @ weights.T)
            measured = np.var(poles[:, row] @ weights.T, axis=0, ddof=1)
            ratios.append([1 / np.mean(measured[each] / analytic[each]) for each in used])
            cells = {span: f"{ratio:.2f}" for span, ratio in zip(spans, ratios[-1], strict=True)}
            v.row(f"{label}: analytic over mocks' variance of {name}, P{ell}", cells)
        worst = max(np.ravel(ratios), key=lambda ratio: abs(ratio - 1))
        v.hold(f"{label}: worst ratio of the variances of {name}", worst, 0.85, 1.15)


def true_randoms(v):
    """Randoms with the true n(z): the mocks' mean is the window times their boxes' mean."""
    compare(v, shuffled=False)


def shuffled_randoms(v):
    """The same, with randoms that take each mock's redshifts."""
    compare(v, shuffled=True)


def recovery(v):
    """Fits of the mocks' mean, with the theoretical error that they infer.

    One survey of this size leaves a skewed posterior, whose mean is off whatever the data. So a bias is looked for with
    the smaller errors of many.
    """
    sky = suites(shuffled=False)["sky"]
    tracer = {
        "z": sky["z"],
        "nbar": NBAR,
        "data": {"suite": "sky"},
        "covariance": {"survey": True},
        "range": [0.02, K_MAX],
    }
    path = written(v, "recovery", suites={"sky": sky}, tracers={"BGS": tracer}, theory_error={"envelope": "inferred"})
    fits = {
        "One survey": v.fit(path),
        "With the mocks' covariance": v.fit(path, "tracers.BGS.covariance={survey: false, suite: sky}"),
        f"{SURVEYS} surveys": v.fit(path, f"tracers.BGS.covariance.scale={1 / SURVEYS}"),
    }
    one, _, many = fits.values()
    for name in VARIED:
        v.row(f"`{name}`", {"Input": FIDUCIAL[name]} | {column: estimate(fit, name) for column, fit in fits.items()})
    for name in VARIED:
        offset = shift(many, name) * width(many, name) / width(one, name)
        v.hold(f"`{name}`: the mean of {SURVEYS} surveys less the input, in σ of one", offset, -0.3, 0.3)
    for name in VARIED:
        v.hold(f"`{name}`: the same with one survey's posterior, projection included", shift(one, name), -0.3, 0.3)


if __name__ == "__main__":
    main(__doc__, [true_randoms, shuffled_randoms, recovery])
