"""Analyses of the model's own data that fit in seconds."""

import yaml

FIDUCIAL = {"h": 0.68, "omega_b": 0.022, "omega_cdm": 0.12, "ln10As": 3.0, "n_s": 0.96}
AMPLITUDE = {"ln10As": {"uniform": [2, 4]}}
PAPER_MODEL = {"basis": "westcoast", "priors": "boss_maxf"}  # for tests that rely on its parameters and priors
CALIBRATED = {"envelope": "calibrated"}
AWKWARD = "<b>&_% $x\\y {z}.#!"


def tracer(z, observable="multipoles", bin_width=0.01, limits=(0.02, 0.2), **parameters):
    """The data are drawn with noise; the calibration, which a sharp cut ignores, is not."""
    model = {"observable": observable, "bin_width": bin_width, "parameters": parameters or {"b1": 2.0, "b2": 0.6}}
    return {
        "z": z,
        "nbar": 1e-3,
        "data": {"synthetic": model | {"seed": 1}},
        "calibration": {"synthetic": model},
        "covariance": {"gaussian": {"volume": 8e9}},
        "range": list(limits),
    }


def write_analysis(folder, vary, **settings):
    analysis = {
        "output": str(folder / "out"),
        "cosmology": {"fiducial": FIDUCIAL, "vary": vary},
        "sampler": {"runs": 1, "live_points": 60},
    }
    folder.mkdir(exist_ok=True)
    (folder / "analysis.yaml").write_text(yaml.safe_dump(analysis | settings, sort_keys=False))
    return folder / "analysis.yaml"
