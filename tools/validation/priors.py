"""Projection effects under the default priors. Needs HPCLSS_DATA."""

import time

import numpy as np
import yaml

import hpclss
from hpclss.cosmology import solve_once
from hpclss.cosmology.derived import today
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.numerics.polynomial import Polynomial
from hpclss.theory.basis import Sample
from hpclss.theory.priors import nuisance_rules
from hpclss.theory.quantities import at_redshift
from hpclss.theory.scales import scale_values
from hpclss.theory.settings import ModelSettings
from hpclss.theory.ties import evaluate
from tools.harness import estimate, largest_shift, main, width

FIDUCIAL = CosmologyParameters(h=0.6736, omega_b=0.02237, omega_cdm=0.12, ln10As=3.0364, n_s=0.9649, m_nu=0.06)
TRACERS = {"LRG": (0.8, 5e-4, 2.0), "ELG": (1.1, 1e-3, 1.25), "QSO": (1.4, 1.3e-4, 2.15)}  # z, n̄ and b1
REDSHIFTS = tuple(z for z, _, _ in TRACERS.values())
VOLUME = 11e9 / 3  # (Mpc/h)³ a tracer
VARY = {
    "ln10As": {"uniform": [2.0, 4.0]},
    "h": {"uniform": [0.5, 0.9]},
    "omega_cdm": {"uniform": [0.07, 0.18]},
    "omega_b": {"normal": [0.02237, 0.00037]},
}
MODELS = {
    "lcdm": VARY,
    "wcdm": VARY | {"w0": {"uniform": [-2, -0.3]}},
    "w0wacdm": VARY | {"w0": {"uniform": [-3, 1]}, "wa": {"uniform": [-3, 2]}},
}
NAMES = ("ln10As", "h", "omega_cdm", "Omega_m", "sigma8", "w0", "wa")


def true_parameters(basis, z, nbar, b1, random):
    """Return a basis's parameters, with each scaled one drawn evenly within a width of its prior's centre."""
    rules = nuisance_rules(ModelSettings(basis=basis), Sample("multipoles", (0, 2), nbar), {})
    values = scale_values(solve_once(FIDUCIAL, REDSHIFTS).spectrum(z))
    values["b1_s"] = b1 * values["sigma8"]
    for name, prior in sorted(rules.items()):
        if getattr(prior, "normal", None):
            values[name] = prior.normal[1] * random.uniform(-1, 1) if random else 0.0
    return {name: float(evaluate(rule, values)) for name, rule in rules.items() if isinstance(rule, Polynomial)}


def external_priors():
    """Return BAO distances of DESI's precision and the compressed CMB of Planck's, both without noise."""
    theory = solve_once(FIDUCIAL, REDSHIFTS)
    distances = {
        f"{name}({z})": at_redshift(theory, theory, theory, z, "eisenstein_hu")[name]
        for z in REDSHIFTS
        for name in ("DM_over_rd", "DH_over_rd")
    }
    cmb = {"theta_star": 0.0003, "omega_b": 0.00015, "omega_bc": 0.0012}
    means = list(map(float, distances.values()))
    return {
        "BAO": {"quantities": list(distances), "mean": means, "sigma": [0.012 * mean for mean in means]},
        "CMB": {
            "quantities": list(cmb),
            "mean": [float(today(theory)[name]) for name in cmb],
            "sigma": list(cmb.values()),
        },
    }


def noiseless(model, basis, seed):
    """Return the analysis of three tracers' noiseless spectra. Without a `seed` they are at the priors' centres."""
    random = seed and np.random.default_rng(seed)
    tracers = {
        name: {
            "z": z,
            "nbar": nbar,
            "data": {"synthetic": {"bin_width": 0.005, "parameters": true_parameters(basis, z, nbar, b1, random)}},
            "covariance": {"gaussian": {"volume": VOLUME}},
            "range": [0.02, 0.2],
        }
        for name, (z, nbar, b1) in TRACERS.items()
    }
    return {
        "cosmology": {"fiducial": FIDUCIAL.model_dump(), "vary": MODELS[model]},
        "model": {"basis": basis},
        "tracers": tracers,
        "external": external_priors() if model == "w0wacdm" else {},
    }


def written(v, model, basis, seed):
    path = v.output / f"{model}_{basis}_{seed}.yaml"
    path.write_text(yaml.safe_dump(noiseless(model, basis, seed), sort_keys=False))
    return path


def hold_projection(v, label, fit, limit):
    shifts = {name: fit["parameters"][name]["projection"] for name in NAMES if name in fit["parameters"]}
    worst = max(shifts, key=lambda name: abs(shifts[name]))
    v.hold(f"{label}: largest (mean − best fit)/σ, in {worst}", shifts[worst], -limit, limit)


def projection(v):
    """Noiseless data in each basis, with nuisance parameters up to a prior's width from its centre."""
    for model, limit in (("lcdm", 0.3), ("wcdm", 0.3), ("w0wacdm", 0.5)):
        for seed, basis in enumerate(("westcoast", "eastcoast"), 1):
            hold_projection(v, f"{model}, {basis}", v.fit(written(v, model, basis, seed)), limit)


def widths(v):
    """The default's errors over those of boss_maxf with Jeffreys's prior, on data at the priors' centres."""
    for model in ("lcdm", "wcdm"):
        path = written(v, model, "westcoast", None)
        default, other = v.fit(path), v.fit(path, "model.priors=boss_maxf", "model.jeffreys=true")
        hold_projection(v, f"{model}, at the centres", default, 0.3)
        for name in NAMES:
            if name in default["parameters"]:
                v.hold(
                    f"{model}: width of {name} over that under boss_maxf",
                    width(default, name) / width(other, name),
                    upper=1.3,
                )


def surveys(v):
    """BOSS in both bases, and the correlation function of the Abacus LRGs in the East-Coast one."""
    west, east = (v.fit("boss_dr12", f"model.basis={basis}") for basis in ("westcoast", "eastcoast"))
    for basis, fit in (("westcoast", west), ("eastcoast", east)):
        v.row(f"BOSS DR12, {basis}", {name: estimate(fit, name) for name in ("h", "Omega_m", "sigma8")})
    v.hold("BOSS: largest shift between the bases / σ", largest_shift(west, east, NAMES[:5]), upper=0.3)
    hold_projection(v, "BOSS, eastcoast", east, 0.5)
    hold_projection(v, "ξ, eastcoast", v.fit("desi_xi", "model={basis: eastcoast}"), 0.5)


def speed(v):
    """The CPU time of the default likelihood of three tracers, over that with boss_maxf."""
    seconds = []
    for priors in ("physical", "boss_maxf"):
        overrides = [f"model.priors={priors}", f"output={v.output / 'work'}"]
        likelihood = hpclss.load_likelihood(noiseless("lcdm", "westcoast", None), overrides)
        centre = [getattr(FIDUCIAL, name, 1.0) for name in likelihood.names]
        points = centre * np.random.default_rng(0).normal(1, 1e-3, (20_000, len(centre)))
        likelihood(points[:10])
        start = time.process_time()
        likelihood(points)
        seconds.append(time.process_time() - start)
    v.hold_time("ratio", seconds[0] / seconds[1], upper=2)


if __name__ == "__main__":
    main(__doc__, [projection, widths, surveys, speed], sections={"projection": [projection, widths, surveys]})
