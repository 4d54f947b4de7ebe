"""Three ways to do the same training: compiled, stacked and a plain loop."""
