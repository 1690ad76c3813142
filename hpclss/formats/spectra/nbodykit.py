"""nbodykit's JSON: the result of FFTPower or ConvolvedFFTPower, or a BinnedStatistic. Shot noise is still in it."""

import codecs
import json
from pathlib import Path
from typing import Any

import numpy as np

from hpclss.core import Record
from hpclss.formats.files import read_text

_NAMES = {"power": "P0", "power_0": "P0", "power_2": "P2", "power_4": "P4"}


def recognises(head: bytes) -> bool:
    return head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def _decode(item: Record) -> Any:
    """Turn a complex number into its real part, an array into NumPy's, and a record array into its columns."""
    if "__complex__" in item:
        return item["__complex__"][0]
    if "__dtype__" not in item:
        return item
    values = np.array(item["__data__"])
    dtype = item["__dtype__"]
    return values if isinstance(dtype, str) else {field[0]: values[..., index] for index, field in enumerate(dtype)}


def read(path: Path) -> Record:
    try:
        result = json.loads(read_text(path), object_hook=_decode)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"truncated or damaged JSON ({error})") from None
    statistic = result.get("poles") or result.get("power") or result
    table = statistic.get("data", statistic)
    edges = statistic.get("edges", result.get("edges"))
    if "k" not in table or edges is None or np.ndim(np.squeeze(table["k"])) != 1:
        raise ValueError("holds no nbodykit multipoles or angle-averaged power")
    table = {name: np.squeeze(values) for name, values in table.items()}
    if isinstance(edges, list):
        edges = edges[0]

    attrs = result["attrs"]
    volume = attrs.get("volume") if "N1" in attrs else None  # a survey's result counts its data and randoms instead
    shot_noise = attrs.get("shotnoise", 0.0)
    if "shotnoise" not in attrs and volume and attrs["N1"] == attrs.get("N2"):  # early versions do not record it
        shot_noise = volume / attrs["N1"]
    columns = {name: table[label] for label, name in _NAMES.items() if label in table}
    if "P0" in columns:
        columns["P0"] = columns["P0"] - shot_noise
    bins = {"k": table["k"], "k_min": edges[:-1], "k_max": edges[1:], "modes": table["modes"]}
    return columns | bins | {"shot_noise": shot_noise, "volume": volume}
