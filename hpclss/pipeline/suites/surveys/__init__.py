"""Suites on the sky: from their catalogues and randoms to spectra, a window and a Gaussian covariance."""
