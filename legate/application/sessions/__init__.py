"""Commands and queries on sessions."""
