"""From an observable's settings to its data, covariance and window."""
