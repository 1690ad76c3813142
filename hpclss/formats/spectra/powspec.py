"""The text that powspec writes. Its shot noise is already taken off."""

from pathlib import Path

from hpclss.core import Record
from hpclss.formats.files import read_text
from hpclss.formats.table import column_labels, header_number, parse_table

_NAMES = {"kmin": "k_min", "kmax": "k_max", "kavg": "k", "nmod": "modes", "P_0": "P0", "P_2": "P2", "P_4": "P4"}


def recognises(head: bytes) -> bool:
    return b"kcen(1)" in head


def read(path: Path) -> Record:
    text = read_text(path)
    table = dict(zip(column_labels(text.split("\n")), parse_table(text).T, strict=False))
    columns = {name: table[label] for label, name in _NAMES.items() if label in table}
    return columns | {"shot_noise": header_number(text, "Shot noise:")}
