"""Parameters' names and symbols for each medium. A tracer's name may be any text, and stays text in all of them."""

import re
from collections.abc import Iterable

from markupsafe import Markup

from hpclss.cosmology.parameters import TABLE
from hpclss.parameters import own_name, tracer_of

# As LaTeX mathematics, and as HTML.
_SYMBOLS = {
    **{name: (row.latex, row.html) for name, row in TABLE.items()},
    "A": (r"A_\mathrm{s}/A_\mathrm{s,fid}", "<i>A</i><sub>s</sub>/<i>A</i><sub>s,fid</sub>"),
    "S8": ("S_8", "<i>S</i><sub>8</sub>"),
    "alpha_par": (r"\alpha_\parallel", "<i>α</i><sub>∥</sub>"),
    "alpha_perp": (r"\alpha_\perp", "<i>α</i><sub>⊥</sub>"),
    "fsigma8": (r"f\sigma_8", "<i>fσ</i><sub>8</sub>"),
    "bG2": (r"b_{\mathcal{G}_2}", "<i>b</i><sub><i>G</i>2</sub>"),
    "bGamma3": (r"b_{\Gamma_3}", "<i>b</i><sub>Γ3</sub>"),
    "gamma": (r"\gamma", "<i>γ</i>"),
    "Rstar2": (r"{R_*^2}", "<i>R</i><sub>*</sub><sup>2</sup>"),
    **{f"alpha{n}p": (rf"{{\alpha_{n}^\prime}}", f"<i>α</i><sub>{n}</sub>′") for n in (0, 2, 4)},
    **{f"b{n}p": (rf"{{b_{n}^\prime}}", f"<i>b</i><sub>{n}</sub>′") for n in "123s"},
    **{f"sn{n}p": (rf"{{\mathrm{{SN}}_{n}^\prime}}", f"SN<sub>{n}</sub>′") for n in (0, 2)},
    "log_lambda": (r"\log_{10}\lambda", "log<sub>10</sub> <i>λ</i>"),
    "log_lambda0": (r"\log_{10}\lambda_0", "log<sub>10</sub> <i>λ</i><sub>0</sub>"),
    "log_lambda4": (r"\log_{10}\lambda_4", "log<sub>10</sub> <i>λ</i><sub>4</sub>"),
    "Sigma": (r"\Sigma", "Σ"),
}
_IN_TEXT = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
)
# Matplotlib and TeX both accept these. GetDist reads '#' as the start of a comment, and '!' as a backslash.
_IN_MATHEMATICS = str.maketrans(
    {character: "\\" + character for character in "$%_{} "}
    | {"\\": r"{\backslash}", "#": r"{\sharp}", "^": r"{\wedge}", "~": r"{\sim}", "<": "{<}", ">": "{>}", "-": "{-}"}
    | {"&": r"\text{\&}", "!": "{|}", '"': r"{\prime\prime}", "'": r"{\prime}", "`": r"{\prime}"}
)


def _symbols(name: str) -> tuple[str, str]:
    """Return LaTeX and HTML. A parameter that is not in the table is a letter with a subscript, like `N_mono`."""
    own = own_name(name)
    if own.endswith(("_s", "_scaled")) and own not in _SYMBOLS:
        latex, html = _symbols(own.rpartition("_")[0])
        return rf"{{{{{latex}}}^\prime}}", f"{html}′"
    letter = own[0]
    subscript = own[1:].replace("_", "")
    plain = (rf"{letter}_\mathrm{{{subscript}}}" if subscript else letter, f"<i>{letter}</i><sub>{subscript}</sub>")
    return _SYMBOLS.get(own, plain)


def symbol(name: str) -> str:
    """Return a parameter's symbol as LaTeX mathematics, without the tracer and the dollar signs."""
    return _symbols(name)[0]


def html_symbol(name: str) -> Markup:
    """Return a parameter's symbol as HTML, without the tracer."""
    return Markup(_symbols(name)[1])


def label(name: str) -> str:
    """Return a parameter's LaTeX symbol with its tracer as a superscript."""
    tracer = tracer_of(name).translate(_IN_MATHEMATICS)
    return rf"{symbol(name)}^\mathrm{{{tracer}}}" if tracer else symbol(name)


def latex_text(text: str) -> str:
    """Return what LaTeX prints as `text`."""
    return text.translate(_IN_TEXT)


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """Map `names` to distinct ones that Python, GetDist, Cobaya and file systems accept: `LRG.b1` to `LRG_b1`."""
    by_name: dict[str, str] = {}
    for name in sorted(names, key=lambda name: "." in name):  # so that cosmological parameters keep theirs
        stem = re.sub("[^A-Za-z0-9]+", "_", name).strip("_")
        if not stem[:1].isalpha():
            stem = f"tracer_{stem}"
        identifier = stem
        number = 1
        while identifier.lower() in map(str.lower, by_name.values()):
            number += 1
            identifier = f"{stem}_{number}"
        by_name[name] = identifier
    return by_name
