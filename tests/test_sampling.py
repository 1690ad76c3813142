"""Sampler runs that are stopped, resumed and checked, on a Gaussian whose evidence is known."""

import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import toy_survey
from launch import run

import hpclss
from hpclss.errors import StopRequested
from hpclss.inference import fit, sampling
from hpclss.inference.chain import Chain
from hpclss.inference.samplers import SAMPLERS, multinest
from hpclss.inference.settings import SamplerSettings
from hpclss.inference.smc import outgrew, run_smc
from hpclss.likelihood.posterior import Posterior
from hpclss.parameters import Prior
from hpclss.runner.folder import open_runner, stored_results
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import SerialExecutor

SETTINGS = SamplerSettings(name="multinest", live_points=100, runs=1)
LOG_EVIDENCE = 3 * np.log(2 * np.pi / 200**2)


def gaussian(x):
    return -(x * x).sum(axis=-1) / 2


TARGET = Posterior(gaussian, dict.fromkeys("abcdef", Prior(uniform=(-100, 100))))


@pytest.fixture(scope="module")
def pilot():
    return run_smc(TARGET, seed=1)


def sampled_and_checked(runner, pilot, settings, target=TARGET, key="key"):
    chain = sampling.sample(runner, target, pilot, settings, key)
    return sampling.check_evidence(runner, target, chain, settings, key)


def sample(folder, pilot, settings=SETTINGS, target=TARGET, key="key"):
    with open_runner(SerialExecutor(), folder) as runner:
        return sampled_and_checked(runner, pilot, sampling.with_run_count(runner, settings, key), target, key)[0]


def stop():
    raise StopRequested


@pytest.mark.parametrize("name", [pytest.param("multinest", marks=pytest.mark.multinest), "emcee"])
def test_a_run_stopped_at_every_checkpoint_is_the_undisturbed_run(tmp_path, monkeypatch, pilot, name):
    settings = SETTINGS.model_copy(update={"name": name, "seed": 50_000_000})  # MultiNest itself dies of this seed
    monkeypatch.setattr(multinest, "_ITERATIONS_PER_LIVE_POINT", 0.7)
    undisturbed, stops = sample(tmp_path / "undisturbed", pilot, settings), 0
    monkeypatch.setattr(sampling, "check_stop", stop)
    while True:
        try:
            resumed = sample(tmp_path, pilot, settings)
            break
        except StopRequested:
            stops += 1
            newest = max(tmp_path.glob("work/checkpoints/*/*.h5"))
            newest.write_bytes(newest.read_bytes()[: -1 if stops == 1 else None])
    assert stops >= 2
    np.testing.assert_array_equal(resumed.z, undisturbed.z)
    assert name == "emcee" or len(np.unique(resumed.z, axis=0)) == len(resumed.z)  # as one seed throughout would not
    assert not list(tmp_path.glob("work/checkpoints/*"))


@pytest.mark.multinest
def test_a_run_resumes_within_and_between_its_further_descents(tmp_path, monkeypatch, pilot):
    with monkeypatch.context() as one_descent:
        one_descent.setattr(multinest, "wanted_samples", lambda *_: 1)
        first = sample(tmp_path / "first", pilot)
    monkeypatch.setattr(multinest, "wanted_samples", lambda *_: 2.5 * first.effective_samples)
    undisturbed = sample(tmp_path / "undisturbed", pilot)
    assert undisturbed.effective_samples >= 2.5 * first.effective_samples
    monkeypatch.setattr(sampling, "check_stop", stop)
    resumed = None
    while resumed is None:
        with suppress(StopRequested):
            resumed = sample(tmp_path, pilot)
    np.testing.assert_array_equal(resumed.z, undisturbed.z)
    np.testing.assert_array_equal(resumed.weights, undisturbed.weights)
    assert resumed.log_evidence == undisturbed.log_evidence


@pytest.mark.multinest
def test_a_restart_on_other_ranks_keeps_the_number_of_runs(tmp_path, monkeypatch, pilot):
    settings = SETTINGS.model_copy(update={"runs": None})
    with monkeypatch.context() as first_job, pytest.raises(StopRequested):
        first_job.setattr(sampling, "FEWEST_RUNS", 2)
        first_job.setattr(sampling, "check_stop", stop)
        first_job.setattr(multinest, "_ITERATIONS_PER_LIVE_POINT", 1)
        sample(tmp_path, pilot, settings)
    sample(tmp_path, pilot, settings)
    assert len(stored_results(tmp_path).keys("multinest")) == 2
    assert [sampling.run_count(settings, ranks) for ranks in (1, 16, 1024)] == [4, 16, 64]


@pytest.mark.multinest
def test_another_likelihood_never_resumes_from_the_old_one(tmp_path, monkeypatch, pilot):
    with monkeypatch.context() as first_job, pytest.raises(StopRequested):
        first_job.setattr(sampling, "check_stop", stop)
        first_job.setattr(multinest, "_ITERATIONS_PER_LIVE_POINT", 1)
        sample(tmp_path, pilot)
    chain = sample(tmp_path, pilot, target=replace(TARGET, likelihood=lambda x: gaussian(x) - 50), key="other")
    assert chain.log_evidence == pytest.approx(LOG_EVIDENCE - 50, abs=3 * chain.log_evidence_error)


@pytest.mark.multinest
def test_runs_that_another_chain_aims_never_resume_from_the_old_ones(tmp_path, monkeypatch, pilot):
    """A chain that aims further runs changes with `sampler.runs`, which can change between two jobs."""
    monkeypatch.setattr(multinest, "_ITERATIONS_PER_LIVE_POINT", 1)
    with monkeypatch.context() as first_job, pytest.raises(StopRequested):
        first_job.setattr(sampling, "check_stop", stop)
        sample(tmp_path, replace(pilot, z=pilot.z * 2))
    np.testing.assert_array_equal(sample(tmp_path, pilot).z, sample(tmp_path / "undisturbed", pilot).z)


@pytest.mark.multinest
def test_a_biased_evidence_is_caught_and_sampled_again(tmp_path, monkeypatch, capsys, pilot):
    advance = multinest.advance

    def biased_at_high_efficiency(target, pilot, settings, *step):
        offset = 3 * (settings.efficiency > 0.1)
        return advance(replace(target, likelihood=lambda x: gaussian(x) + offset), pilot, settings, *step)

    monkeypatch.setattr(multinest, "advance", biased_at_high_efficiency)
    chain = sample(tmp_path, pilot, SETTINGS.model_copy(update={"efficiency": 0.3}))
    assert "by importance sampling" in capsys.readouterr().out
    assert chain.log_evidence == pytest.approx(LOG_EVIDENCE, abs=3 * chain.log_evidence_error)


@pytest.mark.multinest
def test_long_paths_and_three_digit_exponents_do_no_harm(tmp_path, pilot):
    deep = tmp_path / ("a b" * 60) / ("c" * 200)
    deep.mkdir(parents=True)
    chain = sample(deep, replace(pilot, z=pilot.z * 5))  # starts where weights are below 1e-99
    assert chain.log_evidence == pytest.approx(LOG_EVIDENCE, abs=3 * chain.log_evidence_error)


CTRL_C = """
import os, signal, threading, time
from test_sampling import *
pilot, calls, start = run_smc(TARGET, 1), [], threading.Thread.start
threading.Thread.start = lambda thread: start(thread) or time.sleep(float(sys.argv[1]))
seen = threading.Event()
signal.signal(signal.SIGINT, lambda *arguments: seen.set() or signal.default_int_handler(*arguments))

def interrupted(x):
    if threading.current_thread() is not threading.main_thread():
        calls.append(x)
        if len(calls) == 200:
            os.kill(os.getpid(), signal.SIGINT)
            seen.wait()
        time.sleep(0.01 * seen.is_set())
    return gaussian(x)

with pytest.raises(KeyboardInterrupt):
    multinest.advance(replace(TARGET, likelihood=interrupted), pilot, SamplerSettings(), 1, None)
assert threading.active_count() == 1, "MultiNest is still running"
assert len(calls) < 2000, "MultiNest finished its step of 5000 calls"
"""


@pytest.mark.multinest
@pytest.mark.parametrize("slow_start", [0, 1])  # seconds that a busy machine keeps the main thread waiting
def test_ctrl_c_ends_multinest_and_is_not_swallowed(slow_start):
    result = run(sys.executable, "-c", CTRL_C, slow_start, cwd=Path(__file__).parent)
    assert result.returncode == 0, result.stderr


def finished(target, pilot, state=None):
    for seed in count(1):
        state = multinest.advance(target, pilot, SETTINGS, seed, state)
        if isinstance(state, Chain):
            return state


@pytest.mark.multinest
@pytest.mark.parametrize(("dimensions", "live_points", "efficiency"), [(1, 50, 0.05), (4, 400, 0.3), (6, 150, 0.05)])
def test_a_run_has_its_wanted_samples_and_they_are_true(dimensions, live_points, efficiency):
    target = Posterior(gaussian, dict.fromkeys("abcdef"[:dimensions], Prior(uniform=(-100, 100))))
    settings = SamplerSettings(name="multinest", runs=3, live_points=live_points, efficiency=efficiency)
    chain = sampling.sample(Runner(), target, run_smc(target, seed=1), settings, "key")
    for run_number in range(3):
        weights = chain.weights[chain.run == run_number]
        assert weights.sum() ** 2 / (weights @ weights) >= live_points * np.sqrt(4 + 2 * dimensions)
    assert chain.effective_samples == pytest.approx(1 / (chain.weights @ chain.weights))
    variance = chain.weights @ np.mean(target.points(chain.z) ** 2, axis=1)
    assert variance == pytest.approx(1, abs=5 * np.sqrt(2 / dimensions / chain.effective_samples))
    assert chain.log_evidence == pytest.approx(LOG_EVIDENCE * dimensions / 6, abs=4 * chain.log_evidence_error)


@pytest.mark.multinest
def test_a_resumed_run_computes_no_likelihood_twice_and_writes_no_file(tmp_path, monkeypatch, pilot):
    monkeypatch.chdir(tmp_path)
    rows = []
    counted = replace(TARGET, likelihood=lambda x: rows.append(x.tobytes()) or gaussian(x), cost=640)
    finished(counted, pilot)
    assert len(set(rows)) == len(rows) > 500
    assert not list(tmp_path.iterdir())


@pytest.mark.multinest
def test_a_record_that_the_library_departs_from_is_dropped_from_there_on(pilot):
    dear = replace(TARGET, cost=128)
    state = multinest.advance(dear, pilot, SETTINGS, 1, None)
    places, values = state["record"]["places"], state["record"]["values"]
    later = np.arange(len(places)) >= 150
    foreign = state | {"record": state["record"] | {"places": places + 1e-3 * later, "values": values + 100 * later}}
    np.testing.assert_array_equal(finished(dear, pilot, foreign).z, finished(dear, pilot, state).z)


ON_ALL_RANKS = """
from hpclss.runner import mpi
from test_sampling import *

def work(executor):
    chain, evidence = sampled_and_checked(Runner(executor), run_smc(TARGET, 1), two_runs(sys.argv[2]))
    np.savez(sys.argv[1], z=chain.z, evidence=evidence)

mpi.drive(mpi.world(), work)
"""


def two_runs(name):
    return SETTINGS.model_copy(update={"name": name, "runs": 2})


@pytest.mark.parametrize("name", [pytest.param("multinest", marks=pytest.mark.multinest), "emcee"])
def test_two_ranks_get_the_same_samples_and_evidence_as_one(tmp_path, pilot, name):
    result = run(sys.executable, "-c", ON_ALL_RANKS, tmp_path / "two.npz", name, ranks=2, cwd=Path(__file__).parent)
    assert result.returncode == 0, result.stderr
    chain, evidence = sampled_and_checked(Runner(), pilot, two_runs(name))
    with np.load(tmp_path / "two.npz") as on_two:
        np.testing.assert_array_equal(on_two["z"], chain.z)
        np.testing.assert_array_equal(on_two["evidence"], evidence)


def test_a_chain_outgrows_a_pilot_that_is_narrow_or_off_centre(pilot):
    chain = run_smc(TARGET, seed=2)
    assert not outgrew(TARGET, chain, pilot)
    assert outgrew(TARGET, chain, replace(pilot, z=pilot.z * [1, 1, 0.7, 1, 1, 1]))
    assert outgrew(TARGET, chain, replace(pilot, z=pilot.z + pilot.z.std() * np.eye(6)[4]))


@pytest.mark.multinest
def test_only_the_chain_that_is_kept_has_its_evidence_checked(monkeypatch):
    def noting(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: steps.append(name) or function(*arguments))

    steps = []
    noting(fit, "sample")
    noting(sampling, "importance_evidence")
    monkeypatch.setattr(fit, "outgrew", lambda *_: True)
    result = hpclss.run(toy_survey.analysis(), ["sampler.runs=1"])
    assert steps == ["sample", "sample", "importance_evidence"]
    assert result.summary["evidence_confirmed"]


def test_a_pilot_that_ends_after_a_stop_is_kept(tmp_path, monkeypatch):
    def stopped_meanwhile(answer):
        monkeypatch.setattr("hpclss.runner.runner.check_stop", stop)
        return {"n": answer}

    for answer in (1, 2):
        with open_runner(SerialExecutor(), tmp_path) as runner:
            assert runner.compute("pilot", "key", partial(stopped_meanwhile, answer)) == {"n": 1}


@pytest.mark.parametrize("name", [pytest.param("multinest", marks=pytest.mark.multinest), "emcee"])
def test_a_dear_likelihood_is_checkpointed_after_few_calls(pilot, name):
    calls = []
    dear = replace(TARGET, likelihood=lambda x: calls.append(len(np.atleast_2d(x))) or gaussian(x), cost=50_000)
    state = SAMPLERS[name].advance(dear, pilot, SETTINGS, 1, None)
    calls.clear()
    SAMPLERS[name].advance(dear, pilot, SETTINGS, 2, state)
    assert 0 < sum(calls) < 400


def test_without_its_library_multinest_is_an_error_if_named_and_else_passed_over(tmp_path):
    (tmp_path / "pymultinest").mkdir()
    (tmp_path / "pymultinest/__init__.py").touch()
    (tmp_path / "pymultinest/run.py").write_text(
        "print('ERROR: Could not load MultiNest library')\nraise SystemExit(1)"
    )
    script = "from hpclss.inference.samplers import choose_sampler as c; print(c(None)); c('multinest')"
    result = run(sys.executable, "-c", script, cwd=tmp_path)
    assert result.stdout == "emcee\n"
    assert "sampler.name: multinest cannot run" in result.stderr
