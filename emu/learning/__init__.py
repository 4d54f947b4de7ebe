"""Data, models and the executor that computes handles. Nothing here knows the time."""
