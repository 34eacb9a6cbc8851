"""The public `Agent` class, and commands and queries on saved agents."""
