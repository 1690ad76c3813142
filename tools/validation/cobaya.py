"""Compare the Cobaya likelihood, on stock classy at its default precision, with hpclss's own."""

import json
import subprocess

import numpy as np
import yaml

import hpclss
from hpclss.inference.chain import resample
from hpclss.names import identifiers
from tools.harness import ROOT, main

FILE = ROOT / "params/desi_abacus.yaml"
POINTS, ACCEPTED_STEPS = 16, 30


def prepare(validation):
    """Fit with hpclss; return its likelihood, its posterior, Cobaya's input, and Cobaya's names for the parameters."""
    output, _ = validation.command("fit", FILE)
    overrides = [f"output={output}"]
    if validation.runs:
        overrides.append(f"sampler.runs={validation.runs}")
    likelihood, posterior = hpclss.load_likelihood(FILE, overrides), hpclss.load(output).posterior
    cosmology = json.loads(posterior["settings"])["cosmology"]
    names = identifiers(likelihood.names) | {"ln10As": "ln_A_s_1e10"}
    params = {"n_s": cosmology["fiducial"]["n_s"]}
    for name, prior in likelihood.priors.items():
        params[names[name]] = {"prior": dict(zip(("min", "max"), prior.span, strict=True))}
    neutrinos = {"N_ncdm": 1, "m_ncdm": cosmology["fiducial"]["m_nu"], "N_ur": 2.0328}
    info = {
        "likelihood": {"hpclss.cobaya.FullShape": {"file": str(FILE), "overrides": overrides}},
        "theory": {"classy": {"extra_args": neutrinos | {"non_linear": "none"}}},
        "params": params,
    }
    return likelihood, posterior, info, [names[name] for name in likelihood.names]


def hold(validation, values, expected):
    validation.row(validation.part, {"points": len(values), "range of ln L": f"{np.ptp(expected):.1f}"})
    validation.hold("largest error of a difference of ln L between two points", np.ptp(values - expected), upper=0.1)
    validation.hold("largest error of ln L itself", np.abs(values - expected).max(), upper=0.1)


def samples(validation):
    """Cobaya's model at samples of hpclss's posterior"""
    from cobaya.model import get_model

    likelihood, posterior, info, names = prepare(validation)
    rows = resample(posterior["weights"], POINTS, np.random.default_rng(1))
    points = np.column_stack([posterior["samples"][name][rows] for name in likelihood.names])
    model = get_model(info)
    values = [model.loglike(dict(zip(names, point, strict=True)), return_derived=False) for point in points]
    hold(validation, np.array(values), likelihood(points))


def chain(validation):
    """hpclss's likelihood along a short chain of cobaya-run's"""
    likelihood, posterior, info, names = prepare(validation)
    points = np.array([posterior["samples"][name] for name in likelihood.names])
    for name, mean in zip(names, (points @ posterior["weights"]).tolist(), strict=True):
        info["params"][name]["ref"] = mean
    covariance = np.cov(points, aweights=posterior["weights"]).tolist()
    sampler = {"max_samples": ACCEPTED_STEPS, "covmat": covariance, "covmat_params": names, "seed": 1}
    root, file = validation.output / "cobaya/chain", validation.output / "cobaya.yaml"
    file.write_text(yaml.safe_dump(info | {"sampler": {"mcmc": sampler | {"oversample_power": 0}}}))
    with (validation.output / "log.txt").open("a") as log:
        subprocess.run(["cobaya-run", file, "--output", root, "--force"], check=True, stdout=log)
    steps = np.genfromtxt(f"{root}.1.txt", names=True)
    hold(validation, -steps["chi2"] / 2, likelihood(np.column_stack([steps[name] for name in names])))


if __name__ == "__main__":
    main(__doc__, [samples, chain])
