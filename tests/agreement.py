"""An assertion that remembers its figure, from which tools/validation/references.py writes the manual's tables."""

import numpy as np

LARGEST = {}  # by label: the largest error so far, and its limit


def assert_agrees(label, errors, limit):
    """Assert that all `errors` are smaller in size than `limit`. The label says what they are, and in which unit."""
    largest = float(np.max(np.abs(errors)))
    assert largest < limit, label
    LARGEST[label] = max(LARGEST.get(label, (0.0, limit)), (largest, limit))
