from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from hpclss.data import DataVector, apply_hartlap_percival
from hpclss.emulator.polynomial import Emulator, monomial_factors
from hpclss.likelihood.block import Block, marginalisable
from hpclss.likelihood.gaussian import Likelihood
from hpclss.parameters import Prior
from hpclss.theory_error.covariance import smooth_covariance, smooth_curve, smooth_residual, two_loop_scale

SHARED = {"h": Prior(uniform=(0, 1)), "A": Prior(normal=(1, 1))}


def random_data(random, size, tracer="a"):
    root = random.normal(size=(size, 2 * size))
    ell, k = np.repeat([0, 2], size // 2), np.tile(np.linspace(0.02, 0.3, size // 2), 2)
    return DataVector(np.full(size, tracer), ell, k, random.normal(size=size), root @ root.T / size)


def with_theory_error(data, mean, envelope, delta_k, delta_ell):
    covariance = data.covariance + smooth_covariance(data, envelope, delta_k, delta_ell)
    return replace(data, values=data.values - mean, covariance=covariance)


def random_block(random, tracer, size, linear):
    """Terms that span fewer directions than there are bins, as real ones do."""
    b1, *linear = (f"{tracer}.{name}" for name in ("b1", *linear))
    monomials = ((), (b1,), (b1, b1), *((name,) for name in linear), *((b1, name) for name in linear[:1]))
    factors = monomial_factors(2, 2)
    coefficients = random.normal(size=(len(factors), len(monomials), 7)) @ random.normal(size=(7, size))
    terms = Emulator(random.normal(size=2), random.normal(size=(2, 2)), factors, coefficients)
    priors = {b1: Prior(normal=(2, 1))} | {
        name: Prior(normal=(random.normal(), random.uniform(0.5, 2))) for name in linear
    }
    return Block(
        random_data(random, size, tracer), ("A", "h"), terms, monomials, priors, marginalisable(monomials, priors)
    )


def offset_and_design(block, values):
    zero = values | dict.fromkeys(block.linear, 0.0)
    offset = block.model(zero)
    design = np.array([block.model(zero | {name: 1.0}) - offset for name in block.linear])
    mean, sigma = np.array([block.priors[name].normal for name in block.linear]).reshape(-1, 2).T
    return offset, design.reshape(len(mean), len(offset)), mean, sigma


@pytest.fixture(params=range(3))
def problem(request):
    random = np.random.default_rng(request.param)
    blocks = [random_block(random, *rest) for rest in [("a", 30, ("c", "d", "e")), ("b", 6, ("c",)), ("c", 12, ())]]
    likelihood = Likelihood(blocks, SHARED)
    assert likelihood.names == ["h", "A", "a.b1", "b.b1", "c.b1"]
    for block, as_seen in zip(blocks, likelihood.blocks, strict=True):  # which is rounded to single precision
        np.testing.assert_allclose(as_seen.terms.coefficients, block.terms.coefficients, atol=3e-6)
    return likelihood.blocks, likelihood, random.uniform(size=(4, 5))


def test_marginalising_equals_widening_the_covariance(problem):
    blocks, likelihood, points = problem
    for point, value in zip(points, likelihood(points), strict=True):
        expected = 0
        for block in blocks:
            offset, design, mean, sigma = offset_and_design(block, dict(zip(likelihood.names, point, strict=True)))
            widened = block.data.covariance + design.T * sigma**2 @ design
            expected += multivariate_normal(offset + mean @ design, widened).logpdf(block.data.values)
        assert value == pytest.approx(expected, rel=1e-8)
        assert likelihood(list(point)) == pytest.approx(expected, rel=1e-8)


def test_points_that_share_the_inputs_have_the_values_that_they_have_among_others(problem):
    _, likelihood, _ = problem
    random = np.random.default_rng(0)
    points = random.uniform(size=(45, 5))
    points[:, :2] = np.repeat(points[:4, :2], [19, 5, 8, 13], axis=0)
    order = random.permutation(len(points))
    np.testing.assert_allclose(likelihood.by_block(points)[order], likelihood.by_block(points[order]), rtol=1e-10)
    together, shuffled = likelihood.complete(points), likelihood.complete(points[order])
    np.testing.assert_allclose(together["a.d"][order], shuffled["a.d"], rtol=1e-9)


@pytest.mark.parametrize("flat", [False, True])
def test_the_jeffreys_likelihood_is_the_integral_under_that_prior(problem, flat):
    """Each linear parameter's Gaussian factor is 1 at its peak, and Jeffreys's prior is √det(F / 2π)."""
    blocks, plain, points = problem
    if flat:
        blocks = [replace(b, priors=b.priors | dict.fromkeys(b.linear[:1], Prior(flat=True))) for b in blocks]
    jeffreys = Likelihood(blocks, SHARED, jeffreys=True)
    for point, value in zip(points, jeffreys(points), strict=True):
        expected = 0
        for block, with_normal_priors in zip(jeffreys.blocks, problem[0], strict=True):
            values = dict(zip(plain.names, point, strict=True))
            offset, design, mean, sigma = offset_and_design(replace(block, priors=with_normal_priors.priors), values)
            if flat:
                sigma[:1] = 1e3  # as good as flat, and the limit is finite
            widened = block.data.covariance + design.T * sigma**2 @ design
            residual = block.data.values - offset - mean @ design
            log_integral = (
                -(residual @ np.linalg.solve(widened, residual) + np.linalg.slogdet(2 * np.pi * widened)[1]) / 2
            )
            log_integral += np.log(2 * np.pi * sigma**2).sum() / 2
            fisher = design @ np.linalg.solve(block.data.covariance, design.T) + np.diag(sigma**-2)
            expected += log_integral + np.linalg.slogdet(fisher / (2 * np.pi))[1] / 2
        assert value == pytest.approx(expected, rel=1e-5 if flat else 1e-8)
    np.testing.assert_allclose(jeffreys.by_block(points).sum(axis=1), jeffreys(points))


def test_linear_parameters_follow_their_conditional_posterior(problem):
    blocks, likelihood, points = problem
    offset, design, mean, sigma = offset_and_design(blocks[0], dict(zip(likelihood.names, points[0], strict=True)))
    weighted = design @ np.linalg.inv(blocks[0].data.covariance)
    covariance = np.linalg.inv(weighted @ design.T + np.diag(sigma**-2))
    expected = covariance @ (weighted @ (blocks[0].data.values - offset) + mean / sigma**2)
    best = likelihood.complete(points[:1])
    np.testing.assert_allclose([best[f"a.{name}"][0] for name in "cde"], expected, rtol=1e-7)
    draws = likelihood.complete(np.tile(points[0], (20_000, 1)), np.random.default_rng(0))
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), [draws[f"a.{name}"] for name in "cde"])
    np.testing.assert_allclose(np.cov(whitened), np.eye(3), atol=0.04)


def test_the_profile_is_the_chi2_at_the_best_linear_parameters(problem):
    blocks, likelihood, points = problem
    totals = []
    for point in points:
        values = {name: column[0] for name, column in likelihood.complete(point[None]).items()}
        pulls = [(values[n] - b.priors[n].normal[0]) / b.priors[n].normal[1] for b in blocks for n in b.linear]
        totals.append(likelihood.chi2(values) + np.sum(np.square(pulls)))
    np.testing.assert_allclose(np.diff(totals), -2 * np.diff(likelihood.profile(points)), rtol=1e-7)


def test_mock_factors_are_those_of_the_paper():
    data = random_data(np.random.default_rng(0), 72)
    factor = apply_hartlap_percival(replace(data, mocks=1000), parameters=12).covariance / data.covariance
    np.testing.assert_allclose(factor, 1.0501043 / 0.9269269, rtol=1e-6)


def test_fully_coherent_theory_error_marginalises_one_amplitude():
    """Eq. 2.8 of Chudaykin, Ivanov & Simonović (2021)."""
    random = np.random.default_rng(1)
    block, envelope = random_block(random, "a", 20, ("c",)), random.normal(size=20)
    with_error = replace(block, data=with_theory_error(block.data, envelope, envelope, 1e9, 1e9))
    extra = np.zeros((len(block.terms.factors), 1, 20))
    extra[0] = envelope
    with_amplitude = replace(
        block,
        terms=block.terms.with_coefficients(np.concatenate([block.terms.coefficients, extra], axis=1)),
        monomials=(*block.monomials, ("alpha",)),
        priors=block.priors | {"alpha": Prior(normal=(1, 1))},
        linear=("a.c", "alpha"),
    )
    points = random.uniform(size=(5, 3))
    np.testing.assert_allclose(Likelihood([with_error], SHARED)(points), Likelihood([with_amplitude], SHARED)(points))


def test_an_infinite_diagonal_envelope_is_a_sharp_cut():
    """Eq. 2.5."""
    random = np.random.default_rng(2)
    block = random_block(random, "a", 40, ("c", "d"))
    keep = block.data.centre < 0.2
    with_error = replace(block, data=with_theory_error(block.data, np.zeros(40), 1e7 * ~keep, 1e-9, 1e-9))
    cut = replace(
        block, data=block.data.select(keep), terms=block.terms.with_coefficients(block.terms.coefficients[..., keep])
    )
    points = random.uniform(size=(5, 3))
    np.testing.assert_allclose(*(np.diff(Likelihood([b], SHARED)(points)) for b in (with_error, cut)), rtol=1e-6)


def test_the_smooth_curve_keeps_theory_and_drops_large_scale_noise():
    data = random_data(np.random.default_rng(3), 60)
    theory = (1 + data.ell) * (data.centre**2 - 30 * data.centre**6) * 1e3
    amplitudes = smooth_residual(replace(data, values=theory + 5), np.full(60, 5.0))
    np.testing.assert_allclose(smooth_curve(data, amplitudes), theory, atol=1e-8)
    offset = smooth_curve(data, smooth_residual(replace(data, values=np.ones(60)), np.zeros(60)))
    assert abs(offset[data.centre < 0.03]).max() < 0.1


@pytest.mark.parametrize(
    ("reduced", "expected"),
    [
        ([0.70, 1.11, 1.06, 0.98, 1.40, 1.69, 2.02, 2.63, 3.69, 4.85], 0.22),
        ([0.97, 1.41, 1.49, 1.46, 1.66, 1.70, 1.73, 1.84, 2.34, 2.52], 0.20),  # above 1 throughout
        ([0.93, 0.93, 0.86, 0.83, 0.84, 0.82, 0.83, 0.80, 0.82, 0.83], None),
        ([0.20, 0.21, 0.19, 0.20, 0.22, 0.50, 0.90, 1.60, 2.50, 4.00], 0.22),  # errors of a smaller volume
        ([3.00, 3.10, 2.90, 3.00, 3.00, 3.10, 2.90, 3.00, 3.10, 3.00], None),
        ([1.00, 1.00, 2.00, 1.20, 1.10, 1.00, 1.00, 1.00, 1.00, 1.00], None),  # a blip is no break
    ],
)
def test_the_break_in_a_profile(reduced, expected):
    cuts, dof = np.arange(12, 31, 2) / 100, np.arange(32, 105, 8)
    assert two_loop_scale(cuts, np.array(reduced) * dof, dof) == expected
