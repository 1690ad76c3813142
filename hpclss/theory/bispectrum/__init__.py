"""The tree-level bispectrum: its kernels, the model and the envelope of its error."""
