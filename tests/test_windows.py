from dataclasses import replace

import h5py
import numpy as np
import pytest
from scipy.integrate import simpson
from test_model import GALAXY, toy_spectrum

from hpclss import InputError, Model
from hpclss.config.inputs import WindowSource
from hpclss.core import Measurement
from hpclss.pipeline.inputs.windows import read_window
from hpclss.theory.geometry import in_bins
from hpclss.theory.resummations import RESUMMATIONS
from hpclss.theory.window import windowed_bins

BINS = 0.01 * (np.arange(2, 22)[:, None] + [0, 1])
WHOLE = Measurement("multipoles", (0, 2), BINS, BINS.mean(axis=1), np.ones((2, 20)))
FITTED = replace(WHOLE, bins=BINS[3:9], poles=np.ones((2, 6)))
R = np.geomspace(0.1, 1000, 200)


def test_a_gaussian_window_convolves_with_a_gaussian():
    linear, radius = toy_spectrum(0), 150.0
    bands = windowed_bins(BINS, (0,), R, np.exp(-(R[None] ** 2) / (2 * radius**2)))
    q = np.linspace(1e-3, 0.4, 1500)
    true, points = Model(q, ells=(0,))(linear, GALAXY)[0], in_bins(BINS)
    k = points.k[..., None]
    kernel = (
        radius
        / np.sqrt(2 * np.pi)
        * q
        / k
        * (np.exp(-((radius * (k - q)) ** 2) / 2) - np.exp(-((radius * (k + q)) ** 2) / 2))
    )
    expected = (points.weights * simpson(kernel * true, x=q)).sum(axis=1)
    np.testing.assert_allclose(Model(bands, ells=(0,))(linear, GALAXY)[0], expected, rtol=3e-4)


def test_the_window_s_multipoles_mix_as_legendre_polynomials_multiply():
    """ξ0' = ξ0 W0 + ξ2 W2 / 5 and ξ2' = ξ0 W2 + ξ2 (W0 + 2 (W2 + W4) / 7)."""
    shape = np.exp(-R / 200)
    mixed, plain = (windowed_bins(BINS, (0, 2), R, np.outer(w, shape)).matrix for w in ([1, 0.3, 0.1], [1, 0, 0]))
    np.testing.assert_allclose(mixed[0, :, 0], plain[0, :, 0], atol=1e-12)
    np.testing.assert_allclose(mixed[1, :, 1], (1 + 2 * 0.4 / 7) * plain[1, :, 1], atol=1e-12)
    assert abs(plain[0, :, 1]).max() < 1e-12 < 1e-3 < abs(mixed[0, :, 1]).max()


def smoothing(k):
    """A window from P0, P2 and P4 at `k` to the P0 and P2 of `WHOLE`."""
    weights = np.exp(-(((WHOLE.k[:, None] - k) / 0.02) ** 2))
    return np.kron(np.eye(2, 3), weights / weights.sum(axis=1, keepdims=True))


def write_matrix(folder, kind, matrix, k):
    if kind == "hdf5":
        with h5py.File(folder / "window.h5", "w") as file:
            file["window/value"] = matrix
            for axis, ells, scale in (("observable", "02", WHOLE.k), ("theory", "024", k)):
                file[f"window/{axis}/labels_values"], file[f"window/{axis}/spectrum/labels_values"] = (
                    ["spectrum"],
                    list(ells),
                )
                for ell in ells:
                    file[f"window/{axis}/spectrum/{ell}/k"] = scale
        return WindowSource(matrix=folder / "window.h5")
    path = folder / f"window.{kind}"
    np.save(path, matrix) if kind == "npy" else np.savetxt(path, matrix, delimiter=",")
    np.savetxt(folder / "k.txt", k)
    return WindowSource(matrix=path, k=folder / "k.txt")


@pytest.mark.parametrize("kind", ["hdf5", "npy", "csv"])
def test_a_matrix_multiplies_the_point_values(tmp_path, kind):
    linear, k = toy_spectrum(1), np.arange(0.005, 0.3, 0.004)
    matrix = smoothing(k) + np.random.default_rng(0).uniform(0, 1e-3, size=(40, 3 * len(k)))
    bands = read_window(write_matrix(tmp_path, kind, matrix, k), WHOLE, FITTED)
    expected = (matrix @ Model(k)(linear, GALAXY, 1.02, 0.99).ravel()).reshape(2, 20)[:, 3:9]
    np.testing.assert_allclose(Model(bands, ells=(0, 2))(linear, GALAXY, 1.02, 0.99), expected, rtol=1e-10)


def test_a_matrix_of_the_wrong_size_and_a_table_without_separations_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"window\.npy: wrong size"):
        read_window(write_matrix(tmp_path, "npy", np.ones((38, 30)), np.linspace(0.01, 0.3, 10)), WHOLE, FITTED)
    np.savetxt(tmp_path / "w.txt", np.outer(np.exp(-R / 200), [1, 0.3, 0.1]))
    with pytest.raises(InputError, match="give 'r_span'"):
        read_window(WindowSource(multipoles=tmp_path / "w.txt"), WHOLE, FITTED)


def test_patches_at_one_redshift_compute_their_loops_once(monkeypatch):
    calls, resum = [], RESUMMATIONS["lagrangian"]
    monkeypatch.setitem(RESUMMATIONS, "lagrangian", lambda *given: calls.append(1) or resum(*given))
    patches = [Model(windowed_bins(BINS, (0, 2), R, np.exp(-R[None] / size)), ells=(0, 2)) for size in (200, 600)]
    models, linear, shared = [*patches, Model(patches[0].bands, ells=(0, 2), km=0.5)], toy_spectrum(0), {}
    together = [model.terms(linear, 1.02, 0.99, shared=shared) for model in models]
    assert len(calls) == 2  # the last has another theory
    for model, terms in zip(models, together, strict=True):
        np.testing.assert_array_equal(terms, model.terms(linear, 1.02, 0.99))
