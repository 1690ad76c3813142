"""The Gaussian likelihood, the posterior that it makes with priors, and the best fit."""
