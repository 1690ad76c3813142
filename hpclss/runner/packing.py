"""Records as bytes, for messages and for the cache. Unlike a pickle, they hold no code."""

import json
from math import prod
from typing import Any

import numpy as np

from hpclss.core import Record

_ARRAY, _BYTES = "/array", "/bytes"  # no name in a record has a slash


def pack(record: Record) -> bytes:
    """Return a line of JSON, followed by the contents of the arrays and byte strings that it refers to."""
    contents = bytearray()

    def reference(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        start = len(contents)
        if isinstance(value, bytes):
            contents.extend(value)
            return {_BYTES: [start, len(contents)]}
        contents.extend(value.tobytes())
        return {_ARRAY: [start, value.dtype.str, value.shape]}

    return json.dumps(record, default=reference).encode() + b"\n" + contents


def unpack(packed: bytes) -> Record:
    """Return the record that was packed. Tuples come back as lists."""
    line, _, contents = packed.partition(b"\n")

    def resolve(mapping: Record) -> Any:
        if _BYTES in mapping:
            return contents[slice(*mapping[_BYTES])]
        if _ARRAY in mapping:
            start, dtype, shape = mapping[_ARRAY]
            return np.frombuffer(contents, dtype, prod(shape), start).reshape(shape).copy()
        return mapping

    return json.loads(line, object_hook=resolve)
