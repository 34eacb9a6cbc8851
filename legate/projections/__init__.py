"""Read models: tables derived from the log, their projector and their queries."""
