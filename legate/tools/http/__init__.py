"""The guarded HTTP client, and the built-in tools that use it."""
