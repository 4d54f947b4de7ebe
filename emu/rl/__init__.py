"""Environments, and the training of learned schedulers."""
