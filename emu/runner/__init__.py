"""One run: build the parts, drive the clock, record."""
