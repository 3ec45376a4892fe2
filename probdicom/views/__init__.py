"""Views: models whose predictions are noisy readings of the consensus."""
