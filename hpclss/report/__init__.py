"""Figures, from the plain results that the stages leave."""
