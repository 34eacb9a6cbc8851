"""The queue backend for PostgreSQL, where a worker on any machine may take a session."""
