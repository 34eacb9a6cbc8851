"""Sandboxes for databases. Each finds a change as rows, and applies exactly those rows."""
