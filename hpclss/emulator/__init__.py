"""Polynomials that stand in for the exact model."""
