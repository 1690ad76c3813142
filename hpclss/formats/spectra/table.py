"""A plain table with a row for each bin, whose columns the parameter file or its own header names."""

from pathlib import Path

from hpclss.config.inputs import SKIP, describe_one_measurement
from hpclss.core import Record
from hpclss.formats.files import NPY_MAGIC, head_of, read_text
from hpclss.formats.table import column_labels, header_number, parse_table, read_table


def recognises(head: bytes) -> bool:
    return True


def read(path: Path, names: tuple[str, ...] | None = None) -> Record:
    text = "" if head_of(path).startswith(NPY_MAGIC) else read_text(path)
    table, labels = parse_table(text) if text else read_table(path), column_labels(text.split("\n"))
    width = table.shape[1]
    if names is None:
        try:
            names = describe_one_measurement(labels)
        except ValueError:
            raise ValueError(f"name its {width} columns in 'columns', such as [k, P0, P2]; {SKIP} skips one") from None
    if len(names) != width:
        raise ValueError(f"has {width} columns, but 'columns' names {len(names)}; {SKIP} skips one")
    for name, label in zip(names, labels, strict=False):
        if name != label and name != SKIP and name in labels:
            raise ValueError(f"its header names the columns {', '.join(labels)}, not {', '.join(names)}")
    return dict(zip(names, table.T, strict=True)) | {"shot_noise": header_number(text, "shot_noise =")}
