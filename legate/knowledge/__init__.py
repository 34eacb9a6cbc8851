"""Skills, the index of resources, and language servers. They never touch the log."""
