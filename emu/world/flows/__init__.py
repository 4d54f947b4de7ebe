"""The compiled engine that moves bytes over links which they share max-min fairly."""
