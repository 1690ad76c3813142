"""The peer's side of model.py, run by a Python that has `pybird-lss[jax]==0.3.2` and `numpy<2.4`.

It sets up one case, prints `ready`, and then answers each line of input with the CPU seconds a call.
"""

import os
import sys
import time

os.environ |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"}

import numpy as np


def exact_model(inputs):
    """PyBird's NumPy path at its cheapest setting, 256 FFTLog modes."""
    from pybird.correlator import Correlator

    case = np.load(inputs)
    settings = {"output": "bPk", "multipole": 3, "xdata": case["k_out"], "kmax": 1.07 * case["k_out"][-1]}
    settings |= {"km": 0.7, "kr": 0.7, "nd": 1e-3, "eft_basis": "eftoflss", "with_stoch": True}
    settings |= {
        "with_emu": False,
        "with_exact_time": False,
        "fftaccboost": 1,
        "with_ap": True,
        "H_fid": 1.0,
        "D_fid": 1.0,
    }
    correlator = Correlator(settings)
    cosmology = {"kk": case["k"], "pk_lin": case["p"], "f": float(case["f"]), "z": 0.8, "Omega0_m": 0.315}
    cosmology |= {"H": 1 / float(case["q_par"]), "DA": float(case["q_perp"])}
    bias = dict.fromkeys(["b2", "b3", "b4", "cct", "cr1", "cr2", "ce0", "ce1", "ce2"], 0.5) | {"b1": 2.0}

    def call():
        correlator.compute(dict(cosmology))
        return correlator.get(bias)

    return call


def taylor_likelihood(data_file):
    """PyBird's fastest likelihood: a third-order Taylor emulator, compiled by JAX as one function.

    Its own derivatives take many minutes and do not change the cost of a call, so scaled copies of the model stand in.
    """
    import jax

    jax.config.update("jax_enable_x64", True)
    from pybird import config

    config.set_jax_enabled(True)
    from pybird import inference

    tracers = ("LRG", "ELG", "QSO")
    widths = {"b3": 2.0, "cct": 2.0, "cr1": 8.0, "ce0": 0.24, "ce1": 2.0, "ce2": 2.0}
    priors = {
        "b1": ("flat", 2.0, 4.0),
        "c2": ("flat", 1.0, 20.0),
        "c4": ("unvaried", 0.0, 1.0),
        "cr2": ("unvaried", 0.0, 1.0),
    }
    priors |= {name: ("marg_gauss", 0.0, width) for name, width in widths.items()}
    settings = {"data_path": os.path.dirname(data_file), "data_file": os.path.basename(data_file)}  # noqa: PTH119, PTH120
    settings |= {"output": "bPk", "multipole": 2, "eft_basis": "westcoast", "km": 0.7, "kr": 0.7, "nd": 3e-4}
    settings |= dict.fromkeys(["with_emu", "with_ap", "with_binning", "with_stoch"], True)
    settings["write"] = dict.fromkeys(["save", "fake", "plot", "show"], False)
    settings["sky"] = {tracer: {"min": [0.02, 0.02], "max": [0.2, 0.2]} for tracer in tracers}
    settings["eft_prior"] = {
        name: {"type": kind, "mean": [mean] * 3, "range": [width] * 3} for name, (kind, mean, width) in priors.items()
    }
    varied = {"omega_b": 0.02237, "omega_cdm": 0.12, "h": 0.6736, "ln10^{10}A_s": 3.0364}
    fit = inference.Inference(
        list(varied), varied | {"n_s": 0.9649, "m_ncdm": 0.06}, settings, boltzmann="Symbolic", verbose=False
    )

    model, sizes = fit._get_bird_correlator(jax.numpy.array(list(varied.values())), return_size_per_sky=True)
    random = np.random.default_rng(0)
    tensors = [jax.numpy.array(np.multiply.outer(model, random.uniform(0, 0.1, (4,) * order))) for order in (1, 2, 3)]
    inference.diff_all = lambda *_, **__: [model, *tensors]
    fit._get_bird_correlator = lambda *_, **__: (model, sizes)
    fit.l["boltzmann"] = "precomputed"
    log_posterior, start, _ = fit.init(jax_jit=True, taylor=True, order=3, verbose=False)
    compiled, point = jax.jit(log_posterior), jax.numpy.array(start) * 1.001
    return lambda: np.asarray(compiled(point))


def seconds_a_call(call, budget=0.5):
    """CPU seconds, averaged over at least `budget` seconds."""
    calls, start = 0, time.process_time()
    while (elapsed := time.process_time() - start) < budget:
        for _ in range(repeats := 1 + calls // 4):
            call()
        calls += repeats
    return elapsed / calls


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    call = {"model": exact_model, "likelihood": taylor_likelihood}[sys.argv[1]](sys.argv[2])
    if not np.isfinite(call()).all():
        sys.exit("PyBird's result is not finite")
    print("ready", file=answers, flush=True)
    for _ in sys.stdin:
        print(seconds_a_call(call), file=answers, flush=True)
