"""Losses for the trainer: modules that map a batch to one loss per run."""
