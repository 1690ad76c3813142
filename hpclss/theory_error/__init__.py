"""Theoretical error (Chudaykin, Ivanov & Simonović 2021): its covariance, and how its size is found."""
