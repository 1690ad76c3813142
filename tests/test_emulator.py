import numpy as np
import pytest

from hpclss import Cosmology
from hpclss.cosmology.history import AFTER_EPOCHS
from hpclss.cosmology.parameters import TABLE
from hpclss.cosmology.parametrisation import parametrise
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.features import history_of, with_features
from hpclss.emulator.regression import regression_set
from hpclss.emulator.taylor import taylor_set
from hpclss.parameters import Parameter, Prior

FIDUCIAL = Cosmology(h=0.68, omega_b=0.022, omega_cdm=0.12, ln10As=3.0, n_s=0.96)


def model_without_observables(names):
    varied = tuple(Parameter(name, Prior(uniform=(0, 6)), 3.0, TABLE[name].traits) for name in names)
    return ExactModel(parametrise(FIDUCIAL, names), varied, {}, (1.0,))


def emulate(training, function):
    values = function(training.points)
    return training.fit((rows, values[rows]) for rows in np.array_split(np.arange(len(values)), 5))


def test_the_full_grid_gives_the_third_order_taylor_series():
    rates, centre = np.array([0.7, -1.3, 0.4]), np.array([1.0, 2.0, -1.0])
    training = taylor_set(centre, np.array([0.1, 0.05, 0.2]))
    assert len(np.unique(training.points, axis=0)) == 9**3
    offsets = np.random.default_rng(0).normal(0, 0.4, (20, 3))
    s = offsets @ rates
    emulator = emulate(training, lambda x: np.exp((x - centre) @ rates))
    np.testing.assert_allclose(emulator(centre + offsets), 1 + s + s**2 / 2 + s**3 / 6, atol=1e-7)


@pytest.mark.parametrize(
    ("names", "class_runs"),
    [(["ln10As", "h", "omega_cdm", "omega_b"], 40), (["h", "n_s", "ln10As"], 8), (["ln10As"], 1), (["h", "N_eff"], 20)],
)
def test_the_default_design_reproduces_any_cubic_from_few_class_runs(names, class_runs):
    random, n = np.random.default_rng(len(names)), len(names)
    samples = 3 + random.normal(size=(1000, n)) @ random.normal(size=(n, n)) * 0.1
    training = regression_set(model_without_observables(names), samples, degree=3)
    forms = random.normal(size=(3, n, 2))

    def cubic(x):
        return np.prod(1 + np.where(np.equal(names, "ln10As"), np.exp(x - 3), x) @ forms, axis=0)

    np.testing.assert_allclose(emulate(training, cubic)(samples), cubic(samples), atol=1e-7)
    assert len({tuple(row) for row in training.points[:, ~np.isin(names, ["ln10As", "n_s"])]}) == class_runs
    assert training.fit_matrix.covers(samples)
    interpolated = regression_set(model_without_observables(names), samples, degree=3, interpolated=True)
    np.testing.assert_allclose(emulate(interpolated, cubic)(samples), cubic(samples), atol=1e-7)
    assert not training.fit_matrix.covers(samples + 5 * samples.std(axis=0))


def test_the_history_follows_class():
    """Its changes from one cosmology to another are CLASS's, which is what straightens the degeneracies."""
    names, redshifts = ["h", "w0", "wa", "Omega_k"], [1.4, 0.5]
    points = np.array([[0.68, -1, 0, 0], [0.75, -1.3, 0.6, 0.04]])
    fixed = {"omega_b": 0.022, "omega_cdm": 0.12, "ln10As": 3.0, "n_s": 0.96, "m_nu": 0.0}
    exact = []
    for point in points:
        theory = Cosmology(**fixed, **dict(zip(names, point, strict=True))).solve(redshifts)
        amplitude = [np.interp(0.05, theory.k * point[0], power) / point[0] ** 3 for power in theory.power]
        rate = theory.expansion_rate * theory.r_drag
        exact.append(np.column_stack([*np.log([amplitude, theory.distance / theory.r_drag, rate]), theory.growth_rate]))
    history = history_of(names, parametrise(FIDUCIAL, names), redshifts)
    ours = with_features(points, history.table)[:, 4:-AFTER_EPOCHS]
    np.testing.assert_allclose(np.diff(ours, axis=0)[0], np.diff(exact, axis=0).ravel(), atol=2e-3)
