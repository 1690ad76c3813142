"""Samplers, the optimiser and summaries."""
