"""Covariances of multipoles. Every matrix is ell-major: all bins of the first multipole, then of the next."""
