"""The steps of an analysis, spread over ranks and kept on disk."""
