import re
from pathlib import Path

import pytest

from hpclss import InputError
from hpclss.config.load import load_analysis

TEXT = """
output: out
cosmology:
  fiducial: {h: 0.7, omega_b: 0.022, omega_cdm: 0.12, ln10As: 3, n_s: 1}
  vary: {h: {uniform: [0.5, 0.9]}}
tracers:
  LRG: &tracer
    z: 1
    nbar: 1e-3
    data: {file: mean.txt, columns: [k, P0, P2], bin_width: 0.01}
    covariance: {file: "${FOLDER}/covariance.txt"}
    range: [0.02, 0.2]
  NO: *tracer
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDER", "/data")

    def load(text=TEXT, overrides=(), encoding="utf-8"):
        (tmp_path / "analysis.yaml").write_text(text, encoding=encoding)
        return load_analysis(tmp_path / "analysis.yaml", overrides)

    return load


def test_numbers_paths_and_names_are_read_as_meant(load, tmp_path):
    analysis = load()
    assert list(analysis.tracers) == ["LRG", "NO"]
    tracer = analysis.tracers["LRG"]
    assert (tracer.nbar, tracer.z, analysis.output) == (0.001, 1.0, Path("out"))
    assert (tracer.data.file, tracer.covariance.file) == (tmp_path / "mean.txt", Path("/data/covariance.txt"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same(load, encoding):
    assert load(TEXT.replace("\n", "\r\n"), encoding=encoding) == load()


def test_overrides(load):
    analysis = load(overrides=["tracers.LRG.range.1=0.3", "tracers.*.ells=[0]", "sampler.seed=7"])
    assert [(tracer.range[1], tracer.ells) for tracer in analysis.tracers.values()] == [(0.3, (0,)), (0.2, (0,))]
    assert analysis.sampler.seed == 7
    assert list(load(overrides=["tracers.NO=null", "tracers.*.range.1=0.1"]).tracers) == ["LRG"]
    with pytest.raises(InputError, match="did you mean 'LRG'"):
        load(overrides=["tracers.LRg=null"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("output:", "ouptut:", "unknown key 'ouptut'; did you mean 'output'?"),
        ("    z: 1", "    Z: 1", "tracers.LRG: unknown key 'Z'; did you mean 'z'?"),
        ("    z: 1", "    z: 1\n    z: 2", "line 9: the key 'z' is repeated"),
        ("    z: 1\n", "", "tracers.LRG.z: this key is required"),
        ("    z: 1", "    z: .nan", "tracers.LRG.z"),
        ("    z: 1", "    z: true", "tracers.LRG: z cannot be yes or no"),
        ("    z: 1", "    z: yes", "tracers.LRG.z: Input should be a valid number"),
        ("vary: {h:", "vary: {H:", "did you mean 'h'?"),
        ("[0.5, 0.9]", "[0.9, 0.5]", "must be below the upper bound"),
        ("[0.5, 0.9]", "[0.5, 0.6]", "outside the prior"),
        ("[0.5, 0.9]", "[55, 90]", "the prior reaches too far"),
        ("[0.02, 0.2]", "[0.2, 0.02]", "must be below the upper end"),
        ("FOLDER", "UNSET_FOLDER", "UNSET_FOLDER is not set"),
        ("  NO:", "  a/b:", "no '/'"),
        ("output: out", "output: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("output: out", "output: &loop [*loop]", "not valid YAML"),
    ],
)
def test_a_mistake_is_named(load, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(TEXT.replace(old, new))


@pytest.mark.parametrize(
    "file", sorted((Path(__file__).parents[1] / "params").glob("*.yaml")), ids=lambda file: file.stem
)
def test_shipped_files_load(file, monkeypatch):
    monkeypatch.setenv("HPCLSS_DATA", "/data")
    if file.stem == "desi_dr1_full_shape":  # its settings are in the files; test_desi_files.py runs it
        with pytest.raises(InputError, match=r"BGS\.desi.*data\.desi\.lbl\.gov"):
            load_analysis(file)
    else:
        assert load_analysis(file).output == Path("runs") / file.stem


def test_an_override_removes_a_tracer_with_its_suite():
    demo = Path(__file__).parents[1] / "params/demo.yaml"
    analysis = load_analysis(demo, ["tracers.QSO=null", "suites.qso=null"])
    assert (list(analysis.tracers), list(analysis.suites)) == (["LRG", "ELG"], ["lrg", "elg"])
