"""Commands and queries on change plans, and on what they are made of."""
