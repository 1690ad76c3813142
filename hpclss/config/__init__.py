"""The parameter file: its schema and its reader."""
