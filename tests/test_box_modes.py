"""The model averaged over the modes of a periodic box."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import eval_legendre
from small_analyses import AMPLITUDE, FIDUCIAL, tracer, write_analysis

import hpclss
from hpclss.config.load import load_analysis
from hpclss.core import Measurement
from hpclss.pipeline.inputs.tracers import check_inputs
from hpclss.theory.geometry import Q0, combine_multipoles
from hpclss.theory.lattice import contradiction, in_box

ELLS = (0, 2, 4)


def poles_at(k):
    return np.array([1.0, 0.5, 0.1])[:, None] * 1e4 * (1 + 0.05 * np.sin(100 * k)) / (1 + (k / 0.05) ** 2)


def counted(box_size, edges, shot_noise=0.0, upper_edge=False):
    """Sum over every mode in turn, as an estimator does."""
    n = np.arange(-30, 31)
    modes = 2 * np.pi / box_size * np.stack(np.meshgrid(n, n, n), axis=-1).reshape(-1, 3)
    modes = modes[modes.any(axis=1)]
    k = np.linalg.norm(modes, axis=1)
    legendre = np.array([eval_legendre(ell, modes[:, 2] / k) for ell in ELLS])
    weighted = (2 * np.array(ELLS) + 1)[:, None] * legendre * ((poles_at(k) * legendre).sum(axis=0) + shot_noise)
    index = np.digitize(k * (1 - 1e-9 if upper_edge else 1 + 1e-9), edges) - 1
    rows = [index == each for each in range(len(edges) - 1)]
    poles = np.array([weighted[:, each].mean(axis=1) for each in rows]).T - [[shot_noise], [0], [0]]
    bins = np.column_stack([edges[:-1], edges[1:]])
    return Measurement("multipoles", ELLS, bins, np.array([k[each].mean() for each in rows]), poles, None, shot_noise)


@pytest.mark.parametrize(
    ("box_size", "edges", "upper_edge"),
    [
        (700, np.arange(0, 0.21, 0.01), False),
        (1000, 2 * np.pi / 1000 * np.arange(1, 25), False),
        (1000, 2 * np.pi / 1000 * np.arange(1, 25), True),
    ],
)
def test_bands_give_the_sum_over_modes(box_size, edges, upper_edge):
    data = counted(box_size, edges, 3000.0, upper_edge)
    bands = in_box(replace(data, bins=data.bins.round(8)), box_size)
    averaged = np.tensordot(bands.matrix, poles_at(bands.k[:, 0]), 2) + bands.offset
    assert np.abs((averaged - data.poles) / data.poles[0]).max() < 2e-5
    assert combine_multipoles(bands, Q0).offset[0] == pytest.approx(3 / 8 * bands.offset[2])


def test_mean_wavenumbers_reveal_a_wrong_side():
    data = counted(700, np.arange(0.02, 0.21, 0.01))
    assert contradiction(data, 700) is None
    assert contradiction(replace(data, scale=data.scale.round(3)), 700) is None
    assert "mean wavenumbers" in contradiction(data, 1000)
    assert "no mode" in contradiction(data, 0.7)
    assert contradiction(replace(data, scale=data.bins.mean(axis=1)), 1000) is None


def in_a_box(box_size, **settings):
    plain = tracer(0.8)
    synthetic = plain["data"]["synthetic"] | {"seed": None}
    return plain | {"data": {"synthetic": synthetic, "box_size": box_size}, "ells": list(ELLS), **settings}


def test_synthetic_data_of_a_box_are_fitted_and_predicted_on_its_modes(tmp_path):
    tracers = {"box": in_a_box(600), "shells": in_a_box(600, mode_averaged=False, z=0.801)}
    inputs = check_inputs(load_analysis(write_analysis(tmp_path, AMPLITUDE, tracers=tracers)))
    box, shells = inputs["box"], inputs["shells"]
    assert (box.box_size, shells.box_size) == (600, None)
    assert np.abs(box.data.poles[2] - shells.data.poles[2]).max() > 0.1 * box.data.poles[0, 0]

    settings = {"cosmology": {"fiducial": FIDUCIAL, "vary": AMPLITUDE}, "sampler": {"runs": 1, "live_points": 60}}
    result = hpclss.run(settings | {"tracers": {"box": tracers["box"]}})
    assert result.summary["chi2"] < 1
    assert result.predict()["box"].ravel() == pytest.approx(result.posterior["tracers"]["box"]["best_fit"], abs=10)


def test_a_side_in_the_wrong_unit_is_refused(tmp_path):
    with pytest.raises(hpclss.InputError, match=r"tracers\.A\.data.*box_size: it cannot be 2 Mpc/h"):
        check_inputs(load_analysis(write_analysis(tmp_path, AMPLITUDE, tracers={"A": in_a_box(2)})))
