"""A server's queue of messages, and the backends that bring a worker to each session."""
