"""The Gaussian likelihood and theoretical error."""
