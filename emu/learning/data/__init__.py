"""Data sets and their split over devices, in NumPy alone."""
