"""Adapters that call models. They never touch the log."""
