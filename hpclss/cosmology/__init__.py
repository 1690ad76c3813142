"""Linear theory."""
