import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hpclss import Cosmology, InputError, LinearSpectrum, measure_power
from hpclss.measure.catalogue import to_redshift_space
from hpclss.mocks import Recipe, generate, generate_matter
from hpclss.mocks.bias import excess_power, solve_bias
from hpclss.mocks.fields import build_lattice, realise_fields

K = np.geomspace(1e-3, 3, 300)
LINEAR = LinearSpectrum(K, 5e5 * K / (1 + (K / 0.02) ** 2) ** 1.3, f=0.8)
RECIPE = Recipe(500.0, 2e-3, 2.0)


def test_a_mock_depends_on_its_seed_alone():
    first = generate(LINEAR, RECIPE, (3, 1))
    other = generate(LINEAR, replace(RECIPE, box_size=400.0), (3, 2))
    again = generate(LINEAR, RECIPE, (3, 1))
    assert np.array_equal(first.positions, again.positions)
    assert np.array_equal(first.velocities, again.velocities)
    assert not np.array_equal(first.positions[:10], generate(LINEAR, RECIPE, (3, 2)).positions[:10])
    assert 0 <= other.positions.min() < other.positions.max() < 400
    assert len(first.positions) == pytest.approx(RECIPE.points, rel=0.01)


@pytest.mark.parametrize("b1", [0.5, 1.0, 1.05, 1.25, 2.0, 3.5])
def test_the_bias_function_has_the_mean_and_slope_asked_for(b1):
    sigma = 1.2
    delta = np.linspace(-10, 10, 200_001) * sigma
    probability = np.exp(-(delta**2) / (2 * sigma**2))
    intercept, slope = solve_bias(b1, sigma**2)
    density = np.maximum(intercept + slope * delta, 0)
    assert np.average(density, weights=probability) == pytest.approx(1, abs=1e-6)
    assert np.average(density * delta, weights=probability) / sigma**2 == pytest.approx(b1 - 1, abs=1e-6)


def test_two_crossed_waves_give_the_analytic_displacements():
    """For δ = a cos kx + b cos ky, Ψ1_x = -(a/k) sin kx and Ψ2_x = -(3/14) (ab/k) sin kx cos ky."""
    size, box = 32, 100.0
    lattice = build_lattice(LINEAR, box, size)
    amplitude = np.zeros_like(lattice.amplitude)
    amplitude[[1, -1], 0, 0], amplitude[0, [1, -1], 0] = 0.1, 0.2

    class RealOnes:
        def standard_normal(self, shape, dtype):
            return np.ones(shape, dtype) * np.array([2**-0.5, 0], dtype)

    fields = realise_fields(replace(lattice, amplitude=amplitude, sharpen=np.float32(1)), RealOnes())
    k, (x, y, _) = 2 * np.pi / box, np.indices((size,) * 3) * box / size
    assert fields.displacements[0] == pytest.approx(-0.2 / k * np.sin(k * x), abs=1e-5)
    assert fields.displacements[3] == pytest.approx(-3 / 14 * 0.08 / k * np.sin(k * x) * np.cos(k * y), abs=1e-5)


def test_a_weak_field_is_linear_along_every_axis_up_to_the_lattice_scale():
    """The cross spectrum of galaxies and matter, which has no shot noise, against Kaiser's (b1 + f μ²) P."""
    weak = LinearSpectrum(K, np.full_like(K, 30.0), f=0.8)
    recipe, edges = Recipe(400.0, 0.05, 1.5, sigma_v=0), [0.1, 0.22, 0.3]
    measured = []
    for seed, los in enumerate("xyz"):
        galaxies = to_redshift_space(generate(weak, recipe, seed), los, recipe.velocity_to_distance)
        matter = generate_matter(weak, recipe, seed)
        measured.append(measure_power(galaxies.positions, 400.0, edges, (0, 2), los, other=matter).poles / 30)
    monopole, quadrupole = np.mean(measured, axis=0)
    assert monopole == pytest.approx(1.5 + 0.8 / 3, rel=0.03)
    assert quadrupole == pytest.approx(2 * 0.8 / 3, abs=0.1)


def test_velocities_are_true_at_the_redshift_of_the_spectrum():
    """Moved by v (1 + z) / H(z), with H written out by hand, the galaxies are where the mock itself puts them."""
    linear = Cosmology(h=0.7, omega_b=0.022, omega_cdm=0.125, ln10As=3.0, n_s=0.96, m_nu=0).linear(z=0.8)
    by_hand = 1.8 / (100 * np.sqrt(0.3 * 1.8**3 + 0.7))
    recipe = Recipe(200.0, 1e-3, 1.5)
    box = generate(linear, recipe, 1)
    stated = generate(linear, replace(recipe, velocity_to_distance=by_hand), 1)
    assert box.velocities == pytest.approx(stated.velocities, abs=1)
    moved = to_redshift_space(box, "z", recipe.velocity_to_distance).positions
    assert moved[:, 2] == pytest.approx(box.positions[:, 2] + by_hand * box.velocities[:, 2], abs=0.02)
    with pytest.raises(InputError, match="velocities were made with"):
        to_redshift_space(box, "z", 0.01)
    with pytest.raises(InputError, match="needs velocity_to_distance"):
        to_redshift_space(replace(box, velocity_to_distance=None), "z")


def test_galaxies_trace_the_matter_of_their_seed():
    galaxies, matter = generate(LINEAR, RECIPE, 5), generate_matter(LINEAR, RECIPE, 5, nbar=1e-2)
    cross = measure_power(galaxies.positions, 500.0, [0, 0.08], (0,), other=matter)
    auto = measure_power(matter.positions, 500.0, [0, 0.08], (0,))
    assert cross.poles / auto.poles == pytest.approx(RECIPE.b1, rel=0.04)


def test_the_noise_of_clipping_is_as_estimated():
    """The galaxies' power that the matter does not explain, just below the highest bias that is accepted."""
    recipe = Recipe(500.0, 4e-3, 3.4)
    galaxies, matter = generate(LINEAR, recipe, 7), generate_matter(LINEAR, recipe, 7, nbar=1e-2)
    pairs = ((galaxies, None), (galaxies, matter), (matter, None))
    auto, cross, of_matter = (measure_power(a.positions, 500.0, [0, 0.1], (0,), other=b).poles for a, b in pairs)
    assert auto - cross**2 / of_matter == pytest.approx(excess_power(LINEAR, 3.4, 500 / recipe.lattice), rel=0.3)


def test_fingers_of_god_add_their_dispersion():
    cold, hot = (generate(LINEAR, replace(RECIPE, sigma_v=sigma_v), 6) for sigma_v in (0, 300))
    assert np.std(hot.velocities - cold.velocities, axis=0) == pytest.approx(300, rel=0.01)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"nbar": 0}, "nbar"),
        ({"nbar": 1e-9}, "at least 100"),
        ({"sigma_v": np.nan}, "sigma_v"),
        ({"b1": 30}, "b1 = 30 is beyond"),
        ({"box_size": 20}, "cell_size"),
        ({"nbar": 1e5}, "too large for memory"),
        ({"box_size": 100, "cell_size": 0.9}, "need the linear spectrum"),
    ],
)
def test_bad_recipes_name_their_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        generate(LINEAR, replace(RECIPE, **change), 0)


def test_bad_seeds_are_refused():
    for seed in (None, -1, 1.5, ()):
        with pytest.raises(InputError, match="seed"):
            generate(LINEAR, RECIPE, seed)


@pytest.mark.slow
def test_two_hundred_mocks_match_kaiser_the_ezmocks_and_the_one_loop_model(data):
    subprocess.run([sys.executable, "-m", "tools.validation.mocks"], check=True, cwd=Path(__file__).parents[1])
