"""Compiled training on a CPU: one program for any chain of the usual layers, driven by tables."""
