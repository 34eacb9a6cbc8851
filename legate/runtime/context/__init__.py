"""Build a model's request, keep it within the window, and encode it for the log."""
