"""nbodykit's JSON: the result of FFTPower or ConvolvedFFTPower, or a BinnedStatistic. Shot noise is still in it."""

import codecs
import json
from pathlib import Path
from typing import Any

import numpy as np

from hpclss.core import Record
from hpclss.formats.files import read_text


def recognises(head: bytes) -> bool:
    return head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def _decode(item: Record) -> Any:
    """Complex numbers become their real parts, arrays arrays, and record arrays dictionaries of columns."""
    if "__complex__" in item:
        return item["__complex__"][0]
    if "__dtype__" not in item:
        return item
    values, dtype = np.array(item["__data__"]), item["__dtype__"]
    return values if isinstance(dtype, str) else {field[0]: values[..., index] for index, field in enumerate(dtype)}


def read(path: Path) -> Record:
    try:
        result = json.loads(read_text(path), object_hook=_decode)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"truncated or damaged JSON ({error})") from None
    statistic = result.get("poles") or result.get("power") or result
    table, edges = statistic.get("data", statistic), statistic.get("edges", result.get("edges"))
    if "k" not in table or edges is None or np.ndim(np.squeeze(table["k"])) != 1:
        raise ValueError("holds no nbodykit multipoles or angle-averaged power")
    table = {name: np.squeeze(values) for name, values in table.items()}
    edges, attrs = edges[0] if isinstance(edges, list) else edges, result["attrs"]

    one_sample = "N1" in attrs and attrs["N1"] == attrs.get("N2")  # early versions do not record the shot noise
    shot_noise = attrs["shotnoise"] if "shotnoise" in attrs else attrs["volume"] / attrs["N1"] if one_sample else 0.0
    names = {"power": "P0", "power_0": "P0", "power_2": "P2", "power_4": "P4"}
    columns = {name: table[label] - shot_noise * (name == "P0") for label, name in names.items() if label in table}
    bins = {"k": table["k"], "k_min": edges[:-1], "k_max": edges[1:], "modes": table["modes"]}
    return columns | bins | {"shot_noise": shot_noise}
