"""Our own files: atomic, verified HDF5."""
