"""Estimators of clustering in periodic boxes, and their covariances."""
