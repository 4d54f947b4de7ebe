"""Decisions. A policy sees observations of the past, and never the world or its traces."""
