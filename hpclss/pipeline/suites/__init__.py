"""Suites of mocks and catalogues, in boxes or on the sky: their tasks, and their measurements."""
