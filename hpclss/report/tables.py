"""Results as text for the terminal."""

from collections.abc import Mapping, Sequence

from hpclss.cautions import UNTRUSTWORTHY, Caution
from hpclss.core import Record
from hpclss.result import Result
from hpclss.wording import CONSTANT, extent, origin, rounded


def table(rows: list[list[str]]) -> str:
    """Return `rows` as aligned columns: the first to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def _row(name: str, figures: Record, fiducial: float | None) -> list[str]:
    std = figures["std"]
    row = [name, *(rounded(figures[column], std) for column in ("mean", "std", "best_fit"))]
    if std <= CONSTANT:
        return [*row, "", "", ""]
    row.append(f"{figures['projection']:+.2f}")
    if fiducial is None:
        return [*row, "", ""]
    return [*row, rounded(fiducial, std), f"{(figures['mean'] - fiducial) / std:+.2f}"]


def _truth_is_fiducial(settings: Record) -> bool:
    """Return whether hpclss made all the data itself, at the fiducial cosmology."""

    def is_made_at_fiducial(data: Record) -> bool:
        suite = settings["suites"].get(data["suite"])
        maker = data["synthetic"] or (suite and suite["generate"] and suite)
        return bool(maker) and not maker["cosmology"]

    tracers = list(settings["tracers"].values())
    observables = [each for tracer in tracers for each in (tracer, *tracer.get("observables", {}).values())]
    return bool(tracers) and all(is_made_at_fiducial(each["data"]) for each in observables if each["data"])


def stage_lines(stages: Mapping[str, str]) -> str:
    """Return a line for each stage, with what is said of it."""
    return "\n".join(f"{stage:<11}{text}" for stage, text in stages.items())


def caution_lines(cautions: Sequence[Caution]) -> str:
    """Return a line for each caution, with the gravest last."""
    return "\n".join(
        f"{'NOT TO BE TRUSTED' if caution.kind in UNTRUSTWORTHY else 'Caution'}: {caution.message}"
        for caution in sorted(cautions, key=lambda caution: caution.kind in UNTRUSTWORTHY)
    )


def _quality(figures: Record, effective: float) -> list[str]:
    goodness = f"chi2 {figures['chi2']:.2f} for {figures['n_data']} data and {figures['dof']} degrees of freedom"
    if round(effective) != figures["dof"]:
        goodness += f" ({effective:.0f} effective)"
    if figures["log_evidence"] is None:
        return [goodness]
    return [
        goodness,
        f"ln Z {figures['log_evidence']:.2f} +/- {figures['log_evidence_error']:.2f}"
        + (
            f" (importance sampling: {figures['importance_log_evidence']:.2f})"
            if figures["evidence_confirmed"]
            else " (by importance sampling alone)"
        ),
    ]


def describe(result: Result) -> str:
    """Return one run's table of parameters, and under it the figures of its fit."""
    summary = result.summary
    truth = "truth" if _truth_is_fiducial(result.settings) else "fiducial"
    rows = [["parameter", "mean", "std", "best fit", "mean-best/std", truth, f"mean-{truth}/std"]]
    rows += [_row(name, figures, summary["fiducial"].get(name)) for name, figures in summary["parameters"].items()]
    lines = [table(rows), "", *_quality(summary, result.effective_dof())]
    if summary["conversion"]:
        quality = _quality(summary["conversion"], result.effective_dof(of_conversion=True))
        lines += [f"conversion: {line}" for line in quality]
    lines.append(
        f"{summary['sampler']}: {summary['effective_samples']:.0f} effective samples;"
        f" emulator chi2 {summary['emulator_chi2']:.2g}"
    )
    for name, profile in summary["profiles"].items():
        ends = {
            label: " to ".join(
                "open" if end is None else rounded(end, summary["parameters"][name]["std"])
                for end in profile[f"interval_{label}"]
            )
            for label in ("68", "95")
        }
        lines.append(f"{name}: the profile likelihood gives {ends['68']} (68%) and {ends['95']} (95%)")
    for name, error in (summary["theory_error"] or {}).items():
        lines.append(f"{name}: theoretical error {origin(error)}; {extent(error)}")
    return "\n".join(lines)


def _inferred_table(error: Record) -> str:
    """Return each part of an inferred error over the statistical one, in about ten bins of each multipole."""
    rows = [["ell", "s" if error["observable"] == "xi" else "k", *(f"{kind}/sigma" for kind in error["curves"])]]
    for ell in sorted(set(error["ell"])):
        entries = [n for n, each in enumerate(error["ell"]) if each == ell]
        for n in entries[:: -(len(entries) // 10 + 1)][::-1]:
            ratios = (f"{curve[n] / error['error'][n]:.2f}" for curve in error["curves"].values())
            rows.append([str(ell), f"{error['k'][n]:.4g}", *ratios])
    return table(rows)


def calibration_table(error: Record) -> str:
    """Return a row for each cut: χ²/dof, and the envelopes of the last bin below it in percent of the tree level."""
    if error["envelope"] == "inferred":
        return _inferred_table(error)
    ells = sorted(set(error["ell"]))
    kinds = ("calibrated", "envelope1", "envelope2")
    curves = error["curves"]
    rows = [["k_max", "chi2/dof", *(f"{kind} P{ell} %" for ell in ells for kind in kinds)]]
    for cut, reduced in zip(*error["profile"].values(), strict=True):
        last = {ell: n for n, (ell, k) in enumerate(zip(error["ell"], error["k"], strict=True)) if k <= cut}
        percentages = [100 * curves[kind][last[ell]] / curves["tree"][last[ell]] for ell in ells for kind in kinds]
        rows.append([f"{cut:.2f}", *(f"{number:.2f}" for number in (reduced, *percentages))])
    return table(rows)


def _failures(summary: Record) -> list[str]:
    return [caution["message"] for caution in summary["cautions"] if caution["kind"] in UNTRUSTWORTHY]


def scan_table(scan: Record) -> str:
    """Return a row for each fit: each parameter's mean and width, and its shift from the fiducial in widths."""
    fits = scan["fits"]
    names = [
        name
        for name in next(iter(fits.values()))["fiducial"]
        if all(name in fit["fiducial"] and fit["parameters"][name]["std"] > CONSTANT for fit in fits.values())
    ]
    rows = [[scan["setting"], *names, "chi2/dof", ""]]
    for label, summary in fits.items():
        cells = [_row(name, summary["parameters"][name], summary["fiducial"][name]) for name in names]
        rows.append(
            [
                label,
                *(f"{cell[1]} +/- {cell[2]} ({cell[-1]})" for cell in cells),
                f"{summary['chi2']:.1f}/{summary['dof']}",
                "NOT TRUSTED" if _failures(summary) else "",
            ]
        )
    return table(rows)


def coverage_table(scan: Record) -> str:
    """Return a row for each parameter over the mocks of a scan. Bias and scatter are in the quoted error."""
    rows = [[f"{len(scan['fits'])} mocks", "bias", "scatter", "in 68% interval", "in 95% interval"]]
    for name, figures in scan["coverage"].items():
        covered = (f"{100 * figures[f'covered_{level}']:.0f}%" for level in (68, 95))
        rows.append(
            [name, f"{figures['bias']:+.2f} +/- {figures['bias_error']:.2f}", f"{figures['scatter']:.2f}", *covered]
        )
    return table(rows)


def describe_scan(scan: Record) -> str:
    """Return a scan's table, and under it the reason for each fit that cannot be trusted."""
    lines = [coverage_table(scan) if scan["coverage"] else scan_table(scan)]
    for label, summary in scan["fits"].items():
        lines += [f"{scan['setting']} = {label} is NOT TO BE TRUSTED: {message}" for message in _failures(summary)]
    return "\n".join(lines)


def comparison_table(first: Record, second: Record) -> str:
    """Return two runs' common parameters, with their differences in the mean of their two standard deviations."""
    rows = [["parameter", "first", "second", "means/std", "best fits/std", "ratio of widths"]]
    for name, one in first["parameters"].items():
        if (other := second["parameters"].get(name)) and min(one["std"], other["std"]) > CONSTANT:
            std = (one["std"] + other["std"]) / 2
            values = [f"{rounded(each['mean'], std)} +/- {rounded(each['std'], std)}" for each in (one, other)]
            shifts = [f"{(other[column] - one[column]) / std:+.2f}" for column in ("mean", "best_fit")]
            rows.append([name, *values, *shifts, f"{other['std'] / one['std']:.2f}"])
    return table(rows)
