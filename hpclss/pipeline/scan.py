"""Many variants of one analysis: they share their mocks and CLASS runs, and each whole fit is one task of the farm."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from hpclss.config.analysis import Analysis
from hpclss.config.inputs import mock_numbers
from hpclss.config.load import load_analysis
from hpclss.core import Record
from hpclss.errors import InputError, error_context
from hpclss.inference.coverage import coverage
from hpclss.parallel.farm import farm
from hpclss.parallel.progress import say
from hpclss.parallel.world import on_root
from hpclss.pipeline.calibrate import calibrate_tracers
from hpclss.pipeline.checks import check_analysis
from hpclss.pipeline.grid import build_emulator
from hpclss.pipeline.inputs import TracerInputs, check_inputs, tracer_inputs
from hpclss.pipeline.lone_workspace import LoneWorkspace
from hpclss.pipeline.measuring import load_inputs, load_mocks
from hpclss.pipeline.methods import spectrum_problems
from hpclss.pipeline.mock_sets import MockSet, plan_suites
from hpclss.pipeline.problems import with_conversion
from hpclss.pipeline.published import analysis_key, current_summary, read_summary, write_json
from hpclss.pipeline.stages import fit_and_publish, with_sampler
from hpclss.pipeline.tables import coverage_table, scan_table
from hpclss.pipeline.workspace import Workspace, open_workspace
from hpclss.store.keys import key_of

MOST_VARIANTS = 10_000
_SHORTHANDS = {"k_fid": "theory_error.k_fid", "priors": "model.priors"}


@dataclass(frozen=True)
class _Variant:
    """One fit of a scan. `inputs` is not collective."""

    analysis: Analysis
    key: str
    inputs: Callable[[], Mapping[str, TracerInputs]]


def _folder(output: Path, name: str, label: str = "") -> Path:
    """Where a scan goes, or one of its fits."""
    return output / "scans" / quote(name, safe="") / (f"={quote(label, safe='')}" if label else "")


def _fit_variants(workspace: Workspace, name: str, variants: Mapping[str, _Variant]) -> Record:
    """Fit each variant that is stale into a folder of its own, and write the summaries of them all."""
    labels = on_root(
        lambda: [label for label, each in variants.items() if not current_summary(each.analysis, each.key)]
    )
    stale = [variants[label] for label in labels]
    stored: dict[str, ChainMap[str, Record]] = {}

    def fit_alone(index: int) -> None:
        variant = stale[index]
        alone = LoneWorkspace(
            workspace.output, workspace.threads, name=key_of(variant.key, labels[index]), stored=stored
        )
        try:
            fit_and_publish(spectrum_problems(variant.analysis, alone, variant.inputs()), alone, variant.key)
        except Exception as error:
            error.add_note(f"in the fit for {name} = {labels[index]}")
            raise

    if stale:  # all ranks together compute what every fit is likely to need
        for problem in with_conversion(spectrum_problems(stale[0].analysis, workspace, on_root(stale[0].inputs))):
            build_emulator(problem.exact, workspace, problem.design)
            calibrate_tracers(problem, workspace)
        farm("fits", len(stale), fit_alone)
    fits = on_root(lambda: {label: read_summary(each.analysis.output) for label, each in variants.items()})
    scan: Record = {"setting": name, "folder": str(_folder(workspace.output, name)), "fits": fits}
    scan["coverage"] = coverage(list(fits.values())) if name == "mock" else None
    on_root(lambda: write_json(_folder(workspace.output, name) / "scan.json", scan))
    say(f"\n{coverage_table(scan) if scan['coverage'] else scan_table(scan)}")
    return scan


def scan_overrides(
    file: Path, overrides: Sequence[str], output: Path, name: str, changes: Mapping[str, list[str]]
) -> Record:
    """One fit for each list of further overrides. All are checked before any is fitted."""

    def check_all() -> dict[str, tuple[Analysis, str]]:
        loaded = {
            label: load_analysis(file, [*overrides, *own], _folder(output, name, label))
            for label, own in changes.items()
        }
        for analysis in loaded.values():
            check_analysis(analysis)
        return {label: (analysis, analysis_key(analysis)) for label, analysis in loaded.items()}

    planned = {label: (with_sampler(analysis), key) for label, (analysis, key) in on_root(check_all).items()}
    with open_workspace(output) as workspace:
        variants = {
            label: _Variant(analysis, key, load_inputs(analysis, workspace).copy)
            for label, (analysis, key) in planned.items()
        }
        return _fit_variants(workspace, name, variants)


def _fitting(analysis: Analysis, numbers: Sequence[int], sets: Mapping[str, MockSet]) -> Analysis:
    """The analysis of the mocks `numbers`. Given `sets`, they are also taken out of calibration and covariance."""
    tracers = {}
    for name, tracer in analysis.tracers.items():
        changes: Record = {"data": tracer.data.model_copy(update={"select": tuple(numbers)})}
        for key in ("calibration", "covariance"):
            if (source := getattr(tracer, key)) and source.suite == tracer.data.suite and source.suite in sets:
                others = tuple(number for number in sets[source.suite].numbers(source) if number not in numbers)
                if not others:
                    raise InputError(f"tracers.{name}.{key}: no mock is left once the fitted one is taken out")
                changes[key] = source.model_copy(update={"select": others})
        tracers[name] = tracer.model_copy(update=changes)
    return analysis.model_copy(update={"tracers": tracers})


def _check_truth(analysis: Analysis) -> None:
    """Coverage is of the fiducial values, so the mocks must have those."""
    fiducial = analysis.cosmology.fiducial
    for name in filter(None, (tracer.data.suite for tracer in analysis.tracers.values())):
        if (analysis.suites[name].cosmology or fiducial).model_dump() != fiducial.model_dump():
            raise InputError(
                f"suites.{name}.cosmology: scan mock takes cosmology.fiducial for the truth, so they must agree"
            )


def _scan_mocks(analysis: Analysis, values: Sequence[str]) -> Record:
    """Fit each mock on its own. One sampler run is enough for a mean and an interval."""
    with error_context("scan mock"):
        numbers = mock_numbers(list(values))
    suites = [tracer.data.suite for tracer in analysis.tracers.values()]
    if len(numbers) > MOST_VARIANTS or not suites or not all(suites):
        raise InputError(f"scan mock: every tracer's data must come from a suite, and at most {MOST_VARIANTS} mocks")
    analysis = analysis.model_copy(
        update={"sampler": analysis.sampler.model_copy(update={"runs": analysis.sampler.runs or 1})}
    )
    together = _fitting(analysis, numbers, {})

    def checked_key() -> str:
        check_analysis(together)
        _check_truth(analysis)
        sets = plan_suites(together)
        variants = [_fitting(analysis, [number], sets) for number in numbers]
        check_analysis(
            min(variants, key=lambda one: sum(len(t.covariance.select or numbers) for t in one.tracers.values()))
        )
        return analysis_key(analysis)

    key, named = on_root(checked_key), with_sampler(analysis)
    with open_workspace(analysis.output) as workspace:
        sets, measured = load_mocks(together, workspace)
        variants = {}
        for number in numbers:
            one = _fitting(named, [number], sets).model_copy(
                update={"output": _folder(analysis.output, "mock", str(number))}
            )
            variants[str(number)] = _Variant(one, key_of(key, number), partial(tracer_inputs, one, sets, measured))
        return _fit_variants(workspace, "mock", variants)


def _keys_of(analysis: Analysis, setting: str) -> list[str]:
    """The keys of `--set` that a setting stands for. A cut applies to the tracers of its own kind."""
    if setting not in ("k_max", "s_min"):
        return [_SHORTHANDS.get(setting, setting)]
    in_s, end = (True, 0) if setting == "s_min" else (False, 1)
    names = [name for name, given in check_inputs(analysis).items() if (given.data.observable == "xi") == in_s]
    if not names:
        raise InputError(f"scan {setting}: no tracer has a {'correlation function' if in_s else 'power spectrum'}")
    return [f"tracers.{name}.range.{end}" for name in (["*"] if len(names) == len(analysis.tracers) else names)]


def run_scan(file: Path, overrides: Sequence[str], analysis: Analysis, setting: str, values: Sequence[str]) -> Record:
    """One fit for each of `values`. A scan of k_max has sharp cuts, and ends with the file's theoretical error."""
    if setting == "mock":
        return _scan_mocks(analysis, values)
    if len(values) > MOST_VARIANTS or not all(0 < len(quote(value, safe="")) < 200 for value in values):
        raise InputError(f"scan: give at most {MOST_VARIANTS} values, each short enough to name a folder")
    keys = on_root(lambda: _keys_of(analysis, setting))
    changes = {
        value: [f"{key}={value}" for key in keys] + ["theory_error=null"] * (setting == "k_max") for value in values
    }
    changes |= {"TE": []} if setting == "k_max" and analysis.theory_error else {}
    return scan_overrides(file, overrides, analysis.output, setting, changes)
