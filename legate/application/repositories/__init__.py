"""Load aggregates and registries from the log, by name."""
