"""Tools: the effects that an agent can have. They never touch the log."""
