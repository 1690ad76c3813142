"""Fast approximate galaxy catalogues."""
