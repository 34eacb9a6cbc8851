"""Running a session again from its log, and saying where it would differ."""
