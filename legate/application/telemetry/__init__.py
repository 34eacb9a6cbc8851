"""Metrics and traces. Both are read from the log, so no run waits for them."""
