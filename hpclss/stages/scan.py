"""Many variants of one analysis: they share their mocks and CLASS runs, and each whole fit is one task of the farm."""

import json
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import numpy as np

from hpclss.config.analysis import Analysis
from hpclss.config.inputs import mock_numbers
from hpclss.config.load import load_analysis
from hpclss.core import Record
from hpclss.errors import InputError
from hpclss.parallel.farm import farm
from hpclss.parallel.progress import say
from hpclss.parallel.stopping import check_stop
from hpclss.parallel.world import on_root
from hpclss.stages.inputs import TracerInputs, load_inputs
from hpclss.stages.pipeline import build_grids, checked_key, fit_and_publish, run_fit, with_sampler
from hpclss.stages.published import POSTERIOR, current_summary, read_summary
from hpclss.stages.results import write_json
from hpclss.stages.tables import scan_table
from hpclss.stages.workspace import Task, Workspace, open_workspace
from hpclss.store.files import read_record
from hpclss.store.shelf import add_to_shelf

T = TypeVar("T")

MOST_VARIANTS = 10_000
# Short names for what is scanned most, and the overrides that each value stands for.
SHORTHANDS = {
    "k_max": ("tracers.*.range.1={}", "theory_error=null"),
    "s_min": ("tracers.*.range.0={}",),
    "k_fid": ("theory_error.k_fid={}",),
    "priors": ("model.priors={}",),
    "mock": ("tracers.*.data.select={}",),
}


@dataclass(frozen=True)
class _OneRank(Workspace):
    """The workspace inside one task: it reads what the job has stored, and of its own results keeps the CLASS runs."""

    stored: dict[str, Mapping[str, Record]] = field(default_factory=dict)  # shared by the tasks of one rank
    own: dict[str, Record] = field(default_factory=dict)

    def once(self, function: Callable[[], T]) -> T:
        return function()

    def say(self, message: str) -> None:
        pass

    def complete(self, label: str, tasks: Sequence[Task]) -> Mapping[str, Record]:
        if label not in self.stored:
            self.stored[label] = self.finished(label)
        results = ChainMap(self.own, self.stored[label])  # type: ignore[arg-type]
        missing = [task for task in tasks if task.key not in results]
        for task in missing:
            check_stop()
            self.own[task.key] = task.compute()
        if label == "linear" and missing:
            add_to_shelf(self.work / label, {task.key: self.own[task.key] for task in missing})
        return results


def _variants(setting: str, values: Sequence[str], base: Analysis) -> dict[str, list[str]]:
    """The overrides of each variant, by label."""
    if setting == "mock":
        try:
            values = [str(number) for number in mock_numbers(list(values))]
        except ValueError as error:
            raise InputError(f"scan mock: {error}") from None
    if not 0 < len(values) <= MOST_VARIANTS:
        raise InputError(f"scan: give between 1 and {MOST_VARIANTS} values")
    templates = SHORTHANDS.get(setting, (setting + "={}",))
    variants = {value: [template.replace("{}", value) for template in templates] for value in values}
    return variants | ({"TE": []} if setting == "k_max" and base.theory_error else {})


def _fit_variants(
    file: Path, overrides: Sequence[str], output: Path, name: str, variants: Mapping[str, list[str]]
) -> Record:
    """Fit each variant into a folder of its own, then write and show the table of them all."""
    folder = output / "scans" / quote(name, safe="")

    def prepare() -> dict[str, tuple[Analysis, str]]:
        loaded = {
            label: load_analysis(file, [*overrides, *own], folder / f"={quote(label, safe='')}")
            for label, own in variants.items()
        }
        return {label: (analysis, checked_key(analysis)) for label, analysis in loaded.items()}

    planned = on_root(prepare)
    with open_workspace(output) as workspace:
        stale = on_root(
            lambda: [label for label, (analysis, key) in planned.items() if not current_summary(analysis.output, key)]
        )
        stored: dict[str, Mapping[str, Record]] = {}

        def fit_alone(analysis: Analysis, inputs: Mapping[str, TracerInputs], key: str) -> None:
            try:
                fit_and_publish(analysis, _OneRank(workspace.output, workspace.threads, stored=stored), inputs, key)
            except Exception as error:
                error.add_note(f"in the fit for {analysis.output}")
                raise

        tasks = []
        for label in stale:
            analysis, key = with_sampler(planned[label][0]), planned[label][1]
            inputs = load_inputs(analysis, workspace)
            if label == stale[0]:
                build_grids(analysis, workspace, inputs)  # all ranks share the CLASS runs that every fit will need
            tasks.append(partial(fit_alone, analysis, inputs, key))
        if tasks:
            farm("fits", len(tasks), lambda index: tasks[index]())
        summaries = on_root(lambda: {label: read_summary(analysis.output) for label, (analysis, _) in planned.items()})
        scan = {"setting": name, "folder": str(folder), "fits": summaries}
        on_root(lambda: write_json(folder / "scan.json", scan))
    say(f"\n{scan_table(scan)}")
    return scan


def run_scan(file: Path, overrides: Sequence[str], analysis: Analysis, setting: str, values: Sequence[str]) -> Record:
    """One fit for each of `values`. A scan of k_max has sharp cuts, and ends with the file's theoretical error."""
    return _fit_variants(file, overrides, analysis.output, setting, _variants(setting, values, analysis))


def _other_cosmologies(analysis: Analysis) -> list[dict[str, float]]:
    """Two opposite points, 1.5σ from the posterior's mean along its amplitude or else its first parameter."""
    posterior = read_record(analysis.output / POSTERIOR)
    names = sorted(analysis.cosmology.vary, key=lambda name: name != "ln10As")
    samples = np.array([posterior["samples"][name] for name in names])
    covariance = np.atleast_2d(np.cov(samples, aweights=posterior["weights"]))
    mean, step = samples @ posterior["weights"], 1.5 * covariance[0] / np.sqrt(covariance[0, 0])
    bounds = np.array([analysis.cosmology.vary[name].span for name in names]).T
    return [dict(zip(names, np.clip(mean + sign * step, *bounds).tolist(), strict=True)) for sign in (-1, 1)]


def run_stability(file: Path, overrides: Sequence[str], analysis: Analysis) -> Record:
    """Refit with the theoretical error calibrated at other cosmologies and other k_fid (the TE paper's appendix C)."""
    if (
        not analysis.theory_error
        or analysis.theory_error.file
        or analysis.method != "full"
        or not analysis.cosmology.vary
    ):
        raise InputError("stability needs 'method: full', parameters in cosmology.vary, and theory_error to calibrate")
    run_fit(analysis)
    errors, (lower, higher) = on_root(
        lambda: (read_summary(analysis.output)["theory_error"], _other_cosmologies(analysis))
    )

    def k_fids(change: float) -> str:
        moved = {
            name: np.clip(error["k_fid"] + change, *np.take(error["profile"]["k_max"], [0, -1]))
            for name, error in errors.items()
        }
        return f"theory_error.k_fid={json.dumps({name: round(float(k), 6) for name, k in moved.items()})}"

    variants = {
        "baseline": [],
        "cosmology -1.5 sigma": [f"theory_error.cosmology={json.dumps(lower)}", k_fids(0)],
        "cosmology +1.5 sigma": [f"theory_error.cosmology={json.dumps(higher)}", k_fids(0)],
        "k_fid -0.02": [k_fids(-0.02)],
        "k_fid +0.02": [k_fids(0.02)],
    }
    return _fit_variants(file, overrides, analysis.output, "stability", variants)
