"""For each kind of resource, how a plan works on it without changing it."""
