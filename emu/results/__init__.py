"""The tables that runs make, in memory and on disk."""
