"""How often Python looks for objects that only refer to each other."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS = 1_000_000  # between two searches; more than all the imports make, and about 100 MB


@contextmanager
def rare_collections() -> Iterator[None]:
    """Search seldom. Importing and compiling make many lasting objects, and spend a tenth of their time on searches."""
    before = gc.get_threshold()
    gc.set_threshold(_NEW_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
