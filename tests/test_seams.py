"""A cosmological parameter is added by one row, and every other extension by one new file and one changed line."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from launch import run
from small_analyses import FIDUCIAL, write_analysis

import hpclss

# The folder, the last name in its list, and the new module.
ADDITIONS = {
    "kaiser": (
        "theory/bases",
        "eastcoast",
        """
from hpclss.parameters import Prior
from hpclss.numerics.polynomial import variables
from hpclss.theory.basis import Basis
from hpclss.theory.shapes import P, f, k0, mu2

bias, noise = variables("bias noise")

def wide(sample):
    return {"bias": Prior(uniform=(0, 4)), "noise": Prior(normal=(0, 1000))}

BASIS = Basis(("bias", "noise"), lambda *_: (bias + f * mu2) ** 2 * P + noise * k0, "halved", (wide,))
""",
    ),
    "halved": (
        "theory/resummations",
        "wiggle",
        """
from hpclss.theory.resummations import unresummed

def resum(*arguments):
    return unresummed.resum(*arguments) / 2
""",
    ),
    "keyed": (
        "formats/spectra",
        "lsstypes",
        """
import json

def recognises(head):
    return head.startswith(b"KEYED")

def read(path):
    return json.loads(path.read_text().removeprefix("KEYED"))
""",
    ),
    "velocities": (
        "observables",
        "correlation",
        """
from dataclasses import dataclass
import numpy as np
from hpclss.observables.base import Observable
from hpclss.parameters import Prior, full_name

STATISTICS = ("Ptt",)

@dataclass(frozen=True, eq=False, kw_only=True)
class Divergence(Observable):
    k: np.ndarray
    z: float

    def terms(self, theory):
        linear = theory.linear.spectrum(self.z)
        return np.array([linear.f**2 * np.interp(self.k, linear.k, linear.p), np.ones(self.size)])

def build(sample):
    noise, k = full_name(sample.tracer, "noise"), sample.data.scale
    nuisance = {noise: Prior(normal=(0, 100))}
    return Divergence(size=len(k), monomials=((), (noise,)), nuisance=nuisance, k=k, z=sample.z)
""",
    ),
    "pilot_again": (
        "inference/samplers",
        "emcee",
        """
from hpclss.inference.smc import run_smc

def why_missing():
    return None

def advance(target, pilot, settings, seed, state):
    return run_smc(target, seed)
""",
    ),
}
RUNNING = """
    alpha_s: Annotated[float, Field(), Row("alpha_s", "a", "a", Traits("boltzmann", width=0.02, step=0.02))] = 0.0
"""


def test_all_the_additions_serve_one_fit(tmp_path):
    package = shutil.copytree(Path(hpclss.__file__).parent, tmp_path / "hpclss")
    for name, (folder, last, source) in ADDITIONS.items():
        (package / folder / f"{name}.py").write_text(source)
        listing = (package / folder / "__init__.py").read_text()
        assert listing.count(f'"{last}"') == 1
        (package / folder / "__init__.py").write_text(listing.replace(f'"{last}"', f'"{last}", "{name}"'))

    table = package / "cosmology/parameters.py"
    table.write_text(table.read_text().replace("\n    m_nu: Annotated", f"{RUNNING}    m_nu: Annotated"))

    linear, k = hpclss.Cosmology(**FIDUCIAL).linear(0.8), np.arange(0.0505, 0.1, 0.001)
    f, power = linear.f, np.interp(k, linear.k, linear.p) / 2 * np.exp(0.03 / 2 * np.log(k * 0.68 / 0.05) ** 2)
    poles = {"P0": (2.5**2 + 2 / 3 * 2.5 * f + f**2 / 5) * power, "P2": (4 / 3 * 2.5 * f + 4 / 7 * f**2) * power}
    (tmp_path / "data").write_text("KEYED" + json.dumps({name: list(v) for name, v in ({"k": k} | poles).items()}))
    tracer = {"z": 0.8, "nbar": 1e-3, "data": {"file": "../data"}, "range": [0.05, 0.1]}
    tracer["covariance"] = {"gaussian": {"volume": 1e11}}
    np.savetxt(tmp_path / "velocities", np.c_[k, 2 * f**2 * power + 20])
    np.savetxt(tmp_path / "variances", np.diag((1e-4 * power) ** 2))
    velocities = {"z": 0.8, "data": {"file": "../velocities", "columns": ["k", "P0"], "observable": "Ptt"}}
    velocities |= {"covariance": {"file": "../variances"}, "range": [0.05, 0.1]}
    settings = {"model": {"basis": "kaiser"}, "sampler": {"name": "pilot_again", "runs": 1}}
    file = write_analysis(
        tmp_path / "analysis", {"alpha_s": {"uniform": [-0.2, 0.2]}}, tracers={"A": tracer, "V": velocities}, **settings
    )

    result = run(sys.executable, "-c", "from hpclss.cli import main; main()", "fit", file, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    summary = json.loads((file.parent / "out/summary.json").read_text())
    assert summary["sampler"] == "pilot_again"
    assert summary["parameters"]["A.bias"]["mean"] == pytest.approx(2.5, rel=0.003)
    assert summary["parameters"]["alpha_s"]["mean"] == pytest.approx(0.03, abs=0.002)
    assert summary["parameters"]["V.noise"]["mean"] == pytest.approx(20, abs=1)
