"""Mutual learning: Bayesian networks teach each other while their posteriors and features are pushed apart."""

from probdicom.mutual.peers import Peers, Prediction

__all__ = ["Peers", "Prediction"]
