"""From YAML to typed, frozen settings."""
