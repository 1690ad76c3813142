"""Many variants of one analysis: they share their mocks and CLASS runs, and each whole fit is one task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from hpclss.config.analysis import Analysis
from hpclss.config.inputs import mock_numbers
from hpclss.config.load import load_analysis
from hpclss.config.suites import mock_family
from hpclss.config.tracers import ObservableSettings
from hpclss.core import Record
from hpclss.emulator.evaluation import class_tasks_at
from hpclss.emulator.training import train
from hpclss.errors import InputError, error_context
from hpclss.inference.coverage import coverage
from hpclss.inference.samplers import choose_sampler
from hpclss.pipeline.checks import check_analysis
from hpclss.pipeline.inputs.tracers import check_inputs
from hpclss.pipeline.outputs import output_of, status_key, stored_result
from hpclss.pipeline.plan import solved_problems
from hpclss.pipeline.problems import with_conversion
from hpclss.pipeline.stages import compile_ahead, fit_and_save
from hpclss.pipeline.suites.measuring import Measured, measure
from hpclss.pipeline.suites.mock_sets import MockSet, plan_suites
from hpclss.result import to_json
from hpclss.runner.folder import open_runner
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Executor, Task
from hpclss.storage import write_atomically
from hpclss.theory_error.estimate import starting_errors

MOST_VARIANTS = 10_000
_SHORTHANDS = {"k_fid": "theory_error.k_fid", "priors": "model.priors"}


@dataclass(frozen=True)
class _Variant:
    """One fit of a scan, with its `status_key` and its mocks."""

    analysis: Analysis
    key: str
    measured: Measured


def _scan_folder(output: Path, name: str) -> Path:
    return output / "scans" / quote(name, safe="")


def _fit_folder(output: Path, name: str, label: str) -> Path:
    return _scan_folder(output, name) / f"={quote(label, safe='')}"


def _fit_variant(variant: _Variant, runner: Runner) -> Record:
    scope = key_of(variant.key, variant.analysis.output)  # two variants may sample the same posterior
    return fit_and_save(variant.analysis, variant.measured, runner.nested(scope), variant.key).summary


def _prepare(variant: _Variant, runner: Runner) -> None:
    """Compute, on all ranks together, what every fit is likely to need."""
    problems = solved_problems(variant.analysis, runner, variant.measured.inputs(variant.analysis))
    for problem in with_conversion(variant.analysis, problems):
        exact, training = problem.exact, problem.first_training_set
        train(exact, runner, training)
        if training.checks is not None:
            runner.map("linear", class_tasks_at(exact, training.checks))
        starting_errors(problem, runner)


def _fit_variants(runner: Runner, output: Path, name: str, variants: Mapping[str, _Variant]) -> Record:
    """Fit each variant that is stale into a folder of its own, and write and return the contents of `scan.json`."""
    summaries = {}
    for label, variant in variants.items():
        if result := stored_result(variant.analysis, "key", variant.key):
            result.save(output_of(variant.analysis))  # which writes only a file that was lost
            summaries[label] = result.summary
    if stale := [label for label in variants if label not in summaries]:
        compile_ahead(runner)
        _prepare(variants[stale[0]], runner)
        serial = runner.nested()
        tasks = [Task("", f"{name} = {label}", partial(_fit_variant, variants[label], serial)) for label in stale]
        summaries |= dict(zip(stale, runner.map_uncached("fits", tasks), strict=True))
    fits = {label: summaries[label] for label in variants}
    scan = {
        "setting": name,
        "folder": str(_scan_folder(output.absolute(), name)),
        "fits": fits,
        "coverage": coverage(list(fits.values())) if name == "mock" else None,
    }
    write_atomically(_scan_folder(output, name) / "scan.json", to_json(scan))
    return scan


def _mocks_key(analysis: Analysis) -> str:
    """Return a key that is the same for analyses which measure the same mocks."""
    tracers = [(t.z, t.nbar, t.data, t.covariance, t.calibration) for t in analysis.observables.values()]
    return key_of(analysis.suites, analysis.cosmology.fiducial, tracers)


def scan_overrides(
    file: Path, overrides: Sequence[str], output: Path, executor: Executor, name: str, changes: Mapping[str, list[str]]
) -> Record:
    """Fit once for each labelled list of further overrides in `changes`. All are checked before any is fitted."""
    analyses = {
        label: load_analysis(file, [*overrides, *own], _fit_folder(output.absolute(), name, label))
        for label, own in changes.items()
    }
    for analysis in analyses.values():
        check_analysis(analysis)
        choose_sampler(analysis.sampler.name)
    with open_runner(executor, output) as runner:
        measured: dict[str, Measured] = {}
        variants = {}
        for label, analysis in analyses.items():
            if (key := _mocks_key(analysis)) not in measured:
                measured[key] = measure(analysis, runner)
            variants[label] = _Variant(analysis, status_key(analysis), measured[key])
        return _fit_variants(runner, output, name, variants)


def _fitting(analysis: Analysis, numbers: Sequence[int], sets: Mapping[str, MockSet]) -> Analysis:
    """Return the analysis of the mocks `numbers`. Given `sets`, they leave the calibration and the covariance."""
    fitted = {
        mock_family(analysis.suites, each.data.suite) for each in analysis.observables.values() if each.data.suite
    }

    def selecting(settings: ObservableSettings, path: str) -> ObservableSettings:
        changes: Record = {"data": settings.data and settings.data.model_copy(update={"select": tuple(numbers)})}
        for key in ("calibration", "covariance"):
            source = getattr(settings, key, None)
            if source and source.suite in sets and mock_family(analysis.suites, source.suite) in fitted:
                others = tuple(number for number in sets[source.suite].numbers(source) if number not in numbers)
                if not others:
                    raise InputError(f"{path}.{key}: no mock is left once the fitted one is taken out")
                changes[key] = source.model_copy(update={"select": others})
        return settings.model_copy(update=changes)

    tracers = {}
    for name, tracer in analysis.tracers.items():
        path = f"tracers.{name}"
        observables = {own: selecting(each, f"{path}.observables.{own}") for own, each in tracer.observables.items()}
        tracers[name] = selecting(tracer, path).model_copy(update={"observables": observables})
    return analysis.model_copy(update={"tracers": tracers})


def _check_truth(analysis: Analysis) -> None:
    """Coverage is of the fiducial values, so the mocks must have those."""
    fiducial = analysis.cosmology.fiducial
    for name in filter(None, (each.data.suite for each in analysis.observables.values())):
        if (analysis.suites[name].cosmology or fiducial).model_dump() != fiducial.model_dump():
            raise InputError(
                f"suites.{name}.cosmology: scan mock takes cosmology.fiducial for the truth, so they must agree"
            )


def _covariance_mocks(analysis: Analysis) -> int:
    return sum(len(tracer.covariance.select or ()) for tracer in analysis.tracers.values())


def _scan_mocks(analysis: Analysis, executor: Executor, values: Sequence[str]) -> Record:
    """Fit each mock on its own. One sampler run is enough for a mean and an interval."""
    with error_context("scan mock"):
        numbers = mock_numbers(list(values))
    suites = [each.data.suite for each in analysis.observables.values()]
    if len(numbers) > MOST_VARIANTS or not suites or not all(suites):
        raise InputError(f"scan mock: every tracer's data must come from a suite, and at most {MOST_VARIANTS} mocks")
    sampler = analysis.sampler.model_copy(update={"runs": analysis.sampler.runs or 1})
    analysis = analysis.model_copy(update={"sampler": sampler})
    together = _fitting(analysis, numbers, {})
    _check_truth(analysis)
    sets = plan_suites(together)
    singles = {number: _fitting(analysis, [number], sets) for number in numbers}
    check_analysis(min(singles.values(), key=_covariance_mocks))
    choose_sampler(sampler.name)

    output, key = output_of(analysis).absolute(), status_key(analysis)
    with open_runner(executor, output) as runner:
        measured = measure(together, runner)
        variants = {}
        for number, single in singles.items():
            placed = single.model_copy(update={"output": _fit_folder(output, "mock", str(number))})
            variants[str(number)] = _Variant(placed, key_of(key, number), measured)
        return _fit_variants(runner, output, "mock", variants)


def _keys_of(analysis: Analysis, setting: str) -> list[str]:
    """Return the keys of `--set` that a setting stands for. A cut applies to the tracers of its own kind."""
    if setting not in ("k_max", "s_min"):
        return [_SHORTHANDS.get(setting, setting)]
    is_separation = setting == "s_min"
    inputs = check_inputs(analysis)
    names = [name for name in inputs if (inputs[name].data.observable == "xi") == is_separation]
    if not names:
        kind = "correlation function" if is_separation else "power spectrum"
        raise InputError(f"scan {setting}: no tracer has a {kind}")
    end = 0 if is_separation else 1
    return [f"tracers.{name}.range.{end}" for name in (["*"] if len(names) == len(inputs) else names)]


def run_scan(
    file: Path, overrides: Sequence[str], analysis: Analysis, executor: Executor, setting: str, values: Sequence[str]
) -> Record:
    """Fit once for each of `values`. A scan of k_max has sharp cuts, and ends with the file's theoretical error."""
    if setting == "mock":
        return _scan_mocks(analysis, executor, values)
    if len(values) > MOST_VARIANTS or not all(0 < len(quote(value, safe="")) < 200 for value in values):
        raise InputError(f"scan: give at most {MOST_VARIANTS} values, each short enough to name a folder")
    keys = _keys_of(analysis, setting)
    changes = {value: [f"{key}={value}" for key in keys] for value in values}
    if setting == "k_max":
        changes = {value: [*own, "theory_error=null"] for value, own in changes.items()}
        if analysis.theory_error:
            changes["TE"] = []
    return scan_overrides(file, overrides, output_of(analysis), executor, setting, changes)
