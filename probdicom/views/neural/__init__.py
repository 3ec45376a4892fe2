"""The paper's networks and their Bayesian versions, as views."""
