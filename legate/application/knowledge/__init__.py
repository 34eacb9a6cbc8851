"""The knowledge index and the project's skills."""
