"""Measurements read from files: series, lists of durations and published summaries."""
