"""The Session aggregate: its events, its state and its commands."""
