"""The analyses that the cluster tools run, which need no data files, and how a tool starts hpclss."""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np

from hpclss.runner.job import FINISHED, STOPPED, UNTRUSTED

ONE_CORE_A_RANK = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
ENDED = (FINISHED, UNTRUSTED)  # mocks of a rough recipe need not pass the test of χ²
FIDUCIAL = {"h": 0.6736, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10As": 3.0364, "n_s": 0.9649, "m_nu": 0.06}
PRIORS = {
    "ln10As": {"uniform": [2.0364, 4.0364]},
    "h": {"uniform": [0.5536, 0.7936]},
    "omega_cdm": {"uniform": [0.08, 0.16]},
    "omega_b": {"normal": [0.02237, 0.00037]},
    "w0": {"uniform": [-1.3, -0.7]},
    "n_s": {"uniform": [0.85, 1.1]},
    "Omega_k": {"uniform": [-0.25, 0.25]},
}
LCDM = ("ln10As", "h", "omega_cdm", "omega_b")
TRACERS = {"LRG": (0.8, 2.0, 5e-4), "ELG": (1.1, 1.25, 1e-3), "QSO": (1.4, 2.15, 1.3e-4)}  # z, b1, nbar


def _cosmology(varied, **changes):
    return {"fiducial": FIDUCIAL | changes, "vary": {name: PRIORS[name] for name in varied}}


def smallest(mocks=100):
    """Seconds of work that pass through every stage."""
    suite = {"generate": {"count": mocks, "seed": 1, "b1": 2.0, "cell_size": 12}, "box_size": 500}
    tracer = {"z": 0.8, "nbar": 3e-4, "range": [0.02, 0.2], "data": {"suite": "boxes"}}
    tracer |= {"calibration": {"suite": "boxes"}, "covariance": {"suite": "boxes", "scale": 0.01}}
    return {
        "cosmology": _cosmology(["ln10As", "h"], m_nu=0),
        "suites": {"boxes": suite | {"bin_width": 0.01, "k_max": 0.2}},
        "tracers": {"LRG": tracer},
        "theory_error": {"envelope": "calibrated"},
        "sampler": {"live_points": 200},
    }


def mock_suite(count):
    """The demo's LRG mocks: half a million galaxies in a box of 1000 Mpc/h."""
    z, b1, nbar = TRACERS["LRG"]
    suite = {"generate": {"count": count, "seed": 1, "b1": b1}, "z": z, "nbar": nbar, "box_size": 1000}
    return {"cosmology": _cosmology([]), "suites": {"boxes": suite | {"bin_width": 0.01, "k_max": 0.25}}}


def survey(varied=LCDM, design="auto", tracers=tuple(TRACERS), ells=(0, 2), k_max=0.2, runs=None):
    """DESI-like tracers in bins of 0.005 h/Mpc, each one mock with the Gaussian covariance of its volume."""
    analysis = {"cosmology": _cosmology(varied), "suites": {}, "tracers": {}, "grid": {"design": design}}
    for seed, name in enumerate(tracers):
        z, b1, nbar = TRACERS[name]
        generate = {"count": 1, "seed": seed, "b1": b1}
        analysis["suites"][name] = {"generate": generate, "box_size": 1500, "bin_width": 0.005, "k_max": k_max}
        analysis["tracers"][name] = {"z": z, "nbar": nbar, "ells": ells, "range": [0.02, k_max]} | {
            "data": {"suite": name},
            "covariance": {"gaussian": {"volume": 1500**3}},
        }
    return analysis | {"sampler": {"runs": runs}}


def synthetic_survey(
    count=3,
    varied=LCDM,
    basis="westcoast",
    ells=(0, 2),
    observable="multipoles",
    limits=(0.02, 0.2),
    bin_width=0.005,
    calibrated=False,
):
    """`count` tracers drawn from the model itself with noise, in a cosmology that no default was chosen on."""
    tracers = {}
    for number, z in enumerate(np.linspace(0.55, 1.65, count + 2)[1:-1].round(3).tolist()):
        model = {"observable": observable, "bin_width": bin_width}
        model["parameters"] = {"b1": 1.4 + z / 2} | ({"b2": 0.6, "b4": 0.6} if basis == "westcoast" else {})
        tracers[f"T{number}"] = {"z": z, "nbar": 4e-4, "ells": ells, "range": limits} | {
            "data": {"synthetic": model | {"seed": 1}},
            "calibration": {"synthetic": model} if calibrated else None,
            "covariance": {"gaussian": {"volume": 5e9}},
        }
    cosmology = _cosmology(varied, h=0.705, omega_cdm=0.111, ln10As=3.12, n_s=0.95, m_nu=0.09)
    return {"cosmology": cosmology, "model": {"basis": basis}, "tracers": tracers}


def write(analysis, folder):
    """Write the parameter file of an analysis whose output is `folder`, and return it."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "analysis.yaml").write_text(json.dumps(analysis | {"output": "."}, indent=1))
    return folder / "analysis.yaml"


def start(name, folder, *options, launcher=(), environment=ONE_CORE_A_RANK):
    """Start one command on the parameter file in `folder`, logging there."""
    with (folder / "log.txt").open("a") as log:
        words = [*launcher, "hpclss", name, "analysis.yaml", *options]
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        return subprocess.Popen(words, cwd=folder, env=os.environ | environment, **streams)


def check(status, folder, expected=ENDED):
    """End the tool as hpclss ended, unless that was `expected`."""
    if status not in expected:
        print(f"hpclss exited with {status}:\n{(folder / 'log.txt').read_text()[-3000:]}", file=sys.stderr)
        sys.exit(STOPPED if status == STOPPED else 1)


def run(name, folder, *options, expected=ENDED, **how):
    """Run one command, and return the seconds from launch to exit."""
    launched = time.monotonic()
    check(start(name, folder, *options, **how).wait(), folder, expected)
    return time.monotonic() - launched


def tabulated_mocks(folder, mocks):
    """One tracer whose data and covariance come from tables in `folder`, of `mocks` noisy copies of its model."""
    analysis = synthetic_survey(1)
    write(analysis, folder)
    run("covariance", folder)
    data, covariance = (np.loadtxt(folder / "tracers/T0" / name) for name in ("data.txt", "covariance.txt"))
    draws = np.random.default_rng(0).multivariate_normal(data[:, -2:].T.ravel(), covariance, mocks, method="cholesky").T
    tables = {}
    for name, rows in zip(("k", "P0", "P2"), (data[:, 0], *np.split(draws, 2)), strict=True):
        tables[name] = f"{name}_{mocks}.txt"
        np.savetxt(folder / tables[name], rows)
    analysis["tracers"]["T0"] |= {"data": {"suite": "boxes", "select": 1}, "covariance": {"suite": "boxes"}}
    return analysis | {"suites": {"boxes": {"spectra": {"tables": tables, "bin_width": 0.005}}}}


def arguments_of(description):
    """A parser whose help is a tool's docstring."""
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def positive(kind):
    """A type for argparse."""

    def positive_number(text):
        if not 0 < kind(text) < float("inf"):
            raise ValueError
        return kind(text)

    return positive_number
