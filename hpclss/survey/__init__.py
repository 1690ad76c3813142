"""Surveys: from galaxies and randoms about an observer to spectra, windows and covariances."""
