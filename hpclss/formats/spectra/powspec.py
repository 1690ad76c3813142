"""The text that powspec writes. Its shot noise is already taken off."""

from math import prod
from pathlib import Path

from hpclss.core import Record
from hpclss.formats.files import read_text
from hpclss.formats.statements import stated_redshift
from hpclss.formats.table import header_lines, header_number, header_numbers, labelled_columns

_NAMES = {"kmin": "k_min", "kmax": "k_max", "kavg": "k", "nmod": "modes", "P_0": "P0", "P_2": "P2", "P_4": "P4"}


def recognises(head: bytes) -> bool:
    return b"kcen(1)" in head


def read(path: Path) -> Record:
    text = read_text(path)
    table = labelled_columns(text)
    columns = {name: table[label] for label, name in _NAMES.items() if label in table}
    sides = [] if "random" in text.lower() else header_numbers(text, "Box size:")  # a survey's box is only its mesh
    stated = {"shot_noise": header_number(text, "Shot noise:"), "z": stated_redshift(header_lines(text))}
    return columns | stated | {"volume": prod(sides) if sides else None}
