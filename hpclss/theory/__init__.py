"""The one-loop spectrum and the tree-level bispectrum: loops, bias bases, resummations and geometry."""
