"""Mutual learning: Bayesian networks teach each other while their posteriors and features are pushed apart."""
