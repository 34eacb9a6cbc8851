"""Runs on PostgreSQL, where any worker on any machine may take a session."""
