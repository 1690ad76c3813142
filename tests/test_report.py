"""The report and the chains, from real fits of each kind."""

import base64
import json
import re
import shutil
import string
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import anesthetic
import getdist
import numpy as np
import pytest
from launch import HPCLSS, call, run
from matplotlib.mathtext import MathTextParser
from small_analyses import AMPLITUDE, AWKWARD, PAPER_MODEL, tracer, write_analysis

import hpclss
from hpclss.config.load import load_analysis
from hpclss.inference.diagnostics import findings
from hpclss.names import identifiers, label, latex_text
from hpclss.pipeline.outputs import set_aside
from hpclss.report import data_figures
from hpclss.report.density import grid_nodes, marginal_density
from hpclss.report.drawing import DOT, Image
from hpclss.report.figures import triangle_parameters
from hpclss.report.page import report_files
from hpclss.report.panel import linear_scale, scale_around
from hpclss.result import read_summary
from hpclss.runner.runner import Runner

S8 = {"lensing": {"quantities": ["S8"], "mean": [0.8], "sigma": [0.03]}}


class Page(HTMLParser):
    def __init__(self, contents):
        super().__init__()
        self.text, self.images, self.addresses = "", {}, []
        self.feed(contents.decode())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.addresses += [attributes[key] for key in ("src", "href") if key in attributes]
        if tag == "img":
            self.images[attributes["alt"]] = base64.b64decode(attributes["src"].partition(",")[2])

    def handle_data(self, text):
        self.text += text


def times(output):
    return {path: path.stat().st_mtime_ns for name in ("report", "chains") for path in (output / name).iterdir()}


def files_of(run, overlays):
    return report_files(run, overlays, Runner())


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """One varied parameter, so that Ω_m is constant; theoretical error, external data, and an awkward name."""
    file = write_analysis(
        tmp_path_factory.mktemp("report"),
        {"ln10As": {"normal": [3, 0.2]}},
        tracers={AWKWARD: tracer(0.8)},
        external=S8,
        model=PAPER_MODEL,
        theory_error={"envelope": "envelope1"},
        sampler={"runs": 2, "live_points": 150},
    )
    result = run(HPCLSS, "run", file, ranks=2)
    assert (result.returncode, result.stderr) == (0, "")
    return file


@pytest.fixture(scope="module")
def output(file):
    return file.parent / "out"


def test_the_page_holds_everything_and_each_figure_is_also_a_pdf(output):
    page = Page((output / "report/report.html").read_bytes())
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    figures = "triangle parameter_correlation best_fit quantities envelope data_correlation convergence"
    assert set(page.images) == {path.stem for path in output.glob("report/*.pdf")} == set(figures.split())
    assert all(ElementTree.fromstring(image).tag.endswith("svg") for image in page.images.values())
    estimate, summary = read_summary(output)["parameters"]["sigma8"], read_summary(output)
    for text in (page.text, (output / "report/parameters.tex").read_text().replace(r"\pm", "±")):
        assert f"{estimate['mean']:.3f} ± {estimate['std']:.3f}" in text
    assert "Constant in this fit" in page.text
    assert summary["posterior_sha256"] in page.text


def test_an_awkward_name_stays_text(output):
    contents = (output / "report/report.html").read_bytes()
    assert Page(contents).text.count(AWKWARD) >= 3
    assert b"<b>&" not in contents
    latex = r"{\textless{}b\textgreater{}\&\_\% \$x\textbackslash{}y \{z\}.\#!}"
    assert latex in (output / "report/parameters.tex").read_text()
    assert all(re.fullmatch(r"[\w.]+", path.name) for path in times(output))


def test_any_printable_name_gives_a_label_and_an_identifier_of_its_own():
    names = [f"{tracer}.m" for tracer in (string.punctuation, "a b", "a_b", "A-b", "1", "é", "Omega", "\\")]
    for name in names:
        read_back = getdist.ParamInfo(f"x\t{label(name)}").label
        assert read_back == label(name)
        MathTextParser("path").parse(f"${read_back}$")
    valid = identifiers([*names, "Omega_m"])
    assert valid["Omega_m"] == "Omega_m"
    assert len({name.lower() for name in valid.values() if name.isidentifier()}) == len(names) + 1
    assert latex_text("~^|") == r"\textasciitilde{}\textasciicircum{}\textbar{}"


def test_getdist_and_anesthetic_load_the_chains(output):
    fit, root = hpclss.load(output), str(output / "chains/posterior")
    first, second = getdist.loadMCSamples(root, no_cache=True), anesthetic.read_chains(root)
    for name, valid in identifiers(fit.varying).items():
        estimate = fit.parameters[name]
        assert (first.mean(valid), first.std(valid)) == pytest.approx((estimate["mean"], estimate["std"]), rel=1e-6)
        assert second[valid].mean() == pytest.approx(estimate["mean"], rel=1e-6)
    assert (first.getLower("b_x_y_z_b1"), first.getUpper("b_x_y_z_b1")) == (0, 4)
    assert [each.name for each in first.paramNames.names if each.isDerived] == ["sigma8", "S8", "A"]
    prior = ((fit.posterior["samples"]["ln10As"] - 3) / 0.2) ** 2 / 2
    np.testing.assert_allclose(second["logL"], fit.posterior["log_likelihood"] - prior, rtol=1e-8)


def test_the_plotted_residuals_are_those_of_the_reported_chi2(output):
    fit = hpclss.load(output)
    (data,) = fit.posterior["tracers"].values()
    points = [
        shape for shape in data_figures.fit_figure({"a": data}).shapes if shape.style.marker is DOT and shape.clip
    ]
    plain, decorrelated = (np.concatenate([shape.path.vertices[:, 1] for shape in points[row::3]]) for row in (1, 2))
    residuals = plain * np.sqrt(data["statistical_covariance"].diagonal())
    chi2 = residuals @ np.linalg.solve(data["covariance"], residuals)
    assert chi2 == pytest.approx(fit.summary["tracers"][AWKWARD]["chi2"])
    assert decorrelated @ decorrelated == pytest.approx(chi2)
    variance = data["statistical_covariance"].diagonal() + data["envelope"] ** 2
    np.testing.assert_allclose(variance, data["covariance"].diagonal())


def test_a_second_run_rewrites_only_what_is_missing(file, output, tmp_path):
    before = times(output)
    assert call("run", file).stdout.startswith("Nothing to do")
    assert times(output) == before
    copy = shutil.copytree(output, tmp_path / "out")
    (copy / "report/triangle.pdf").unlink()
    (copy / "report/notes.txt").write_text("mine")
    assert call("run", file, "--output", copy).returncode == 0
    for name in ("triangle.pdf", "report.html"):
        assert (copy / "report" / name).read_bytes() == (output / "report" / name).read_bytes()
    assert (copy / "report/notes.txt").exists()
    aside = set_aside(load_analysis(file, output=copy))
    assert {path.stem for path in aside.iterdir()} == {"report", "chains", "summary", "posterior", "theory_error"}


def test_an_overlay_that_is_no_run_is_refused_before_any_work(file, output, tmp_path):
    shutil.copy(output / "summary.json", tmp_path)
    result = call("report", file, "--output", tmp_path / "new", "--overlay", tmp_path)
    assert result.returncode == 2
    assert "posterior.h5: is missing" in result.stderr
    assert not (tmp_path / "new").exists()


def test_external_data_alone_with_an_overlay(output, tmp_path):
    file = write_analysis(tmp_path, AMPLITUDE, external=S8)
    result = call("report", file, "--overlay", output)
    assert result.returncode == 0, result.stderr
    page = Page((tmp_path / "out/report/report.html").read_bytes())
    assert set(page.images) == {"triangle", "quantities"}
    own, other = (read_summary(folder)["parameters"]["ln10As"] for folder in (tmp_path / "out", output))
    assert f"{(other['mean'] - own['mean']) / own['std']:+.2f}σ".replace("-", "−") in page.text


@pytest.mark.parametrize(
    ("vary", "settings", "figures"),
    [
        (
            AMPLITUDE,
            {"method": "shapefit", "tracers": {AWKWARD: tracer(0.8, "xi", 5, (40, 130))}},
            {"triangle", "triangle_b_x_y_z", "quantities"},
        ),
        ({}, {"tracers": {"halos": tracer(0.8, "Pgg")}}, {"triangle_halos"}),
    ],
    ids=["ShapeFit of xi, converted", "real space at a fixed cosmology"],
)
def test_other_kinds_of_run(tmp_path, output, vary, settings, figures):
    result = hpclss.run(write_analysis(tmp_path, vary, **settings), ["output=null"])
    page, _ = files_of(result, [hpclss.load(output)])
    assert set(Page(page).images) == figures | {"best_fit", "data_correlation", "parameter_correlation"}


def test_twelve_tracers_have_a_panel_each(output):
    (data,) = hpclss.load(output).posterior["tracers"].values()
    drawing = data_figures.covariance_figure(dict.fromkeys("abcdefghijkl", data), {})
    *boxes, _colour_bar = [shape.box for shape in drawing.shapes if isinstance(shape, Image)]
    assert len(boxes) == 12
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(box.min.min() > 0 and box.x1 < drawing.width and box.y1 < drawing.height for box in boxes)


@pytest.mark.parametrize("limits", [(0.02151, 0.02324), (-3.3, 3.3), (260, 100), (0, 1.2e5), (1e-7, 3e-7)])
def test_a_tick_says_where_it_is(limits):
    ticks = linear_scale(*limits).ticks
    assert len(ticks) >= 3
    for place, words in ticks.items():
        assert float(words.replace("−", "-")) == pytest.approx(place, rel=1e-9, abs=1e-15)


@pytest.mark.parametrize("values", [[0, 0], [0.31, 0.31 + 1e-16]])
def test_a_constant_has_a_scale_with_short_words(values):
    scale = scale_around(values)
    assert scale.start < values[0] < scale.end
    assert max(map(len, scale.ticks.values())) <= 6


def density_of(*samples, bounds=None):
    weights = np.random.default_rng(1).uniform(0.5, 1, len(samples[0]))
    nodes = [grid_nodes(values, weights, bounds) for values in samples]
    return nodes, marginal_density(samples, weights, nodes)


@pytest.mark.parametrize(("scatter", "bend"), [(1, 0), (0.15, 0), (0.3, 0.5)], ids=["round", "narrow", "curved"])
def test_contours_enclose_the_areas_of_a_sheared_gaussian(scatter, bend):
    """A shear keeps areas, so the contour around a share p encloses −2π ln(1 − p) times the scatter."""
    x, noise = np.random.default_rng(0).normal(size=(2, 8000))
    (across, up), density = density_of(x, x + bend * x**2 + scatter * noise)
    cell = (across[1] - across[0]) * (up[1] - up[0])
    areas = [cell * np.sum(density.values > level) for level in density.levels([0.68, 0.95])]
    np.testing.assert_allclose(areas, -2 * np.pi * np.log([0.32, 0.05]) * scatter, rtol=0.07)


def test_a_density_keeps_its_peak_at_a_bound_and_its_two_modes():
    draws = np.random.default_rng(0).normal(size=20000)
    (x,), half = density_of(np.abs(draws), bounds=(0, 10))
    normalised = half.values / np.trapezoid(half.values, x)
    np.testing.assert_allclose(normalised, np.sqrt(2 / np.pi) * np.exp(-(x**2) / 2), atol=0.03)
    (x,), both = density_of(draws + np.resize([-4, 4], len(draws)))
    np.testing.assert_allclose(both.values, np.exp(-((np.abs(x) - 4) ** 2) / 2), atol=0.06)


def test_a_derived_parameter_that_repeats_another_is_not_drawn(output):
    assert triangle_parameters(hpclss.load(output)) == {"": ["ln10As"]}


def test_profiles_are_shown(output):
    fit, values = hpclss.load(output), np.linspace(2.8, 3.2, 9)
    profile = {"values": values.tolist(), "delta_chi2": ((values - 3) ** 2 * 400).tolist()}
    profile |= {"interval_68": [2.95, None], "interval_95": [None, None]}
    page, files = files_of(replace(fit, summary=fit.summary | {"profiles": {"ln10As": profile}}), [])
    assert "profiles.pdf" in files
    assert re.search(r"\[2\.950*, …\]", Page(page).text)
    assert re.search(rb"\[2\.950*, \\cdots\]", files["parameters.tex"])


def test_each_caution_has_its_cause(output):
    fit = hpclss.load(output)
    centred = {name: estimate | {"projection": 0.1} for name, estimate in fit.parameters.items()}
    sound = fit.summary | {"parameters": centred, "chi2": fit.summary["dof"], "effective_samples": 1000}
    means = {name: np.zeros(2) for name in fit.sampled}

    def cautions(posterior=(), **summary):
        changed = replace(
            fit, summary=sound | summary, posterior=fit.posterior | {"run_means": means} | dict(posterior)
        )
        return [finding.title for finding in findings(changed) if finding.kind]

    assert cautions() == []
    assert cautions(chi2=3 * sound["dof"]) == ["Goodness of fit"]
    assert cautions(parameters=centred | {"S8": centred["S8"] | {"projection": -0.8}}) == ["Projection"]
    assert cautions(effective_samples=100) == ["Convergence"]
    assert cautions({"run_means": means | {"ln10As": np.array([0, centred["ln10As"]["std"]])}}) == ["Convergence"]
    tight = json.dumps({"ln10As": {"uniform": [2, centred["ln10As"]["interval_68"][1]]}})
    assert cautions({"priors": tight}) == ["Prior bounds"]
    flattered = {"envelope": "calibrated", "calibrated_on_fitted_data": True}
    assert cautions(theory_error={"LRG": sound["theory_error"][AWKWARD] | flattered}) == ["Theoretical error"]
