"""Format values as text for people. No I/O."""
