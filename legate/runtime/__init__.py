"""The journal, and the strategies that run on it."""
