"""Many runs: a scenario checked and prepared, then every scheduler on every seed."""
