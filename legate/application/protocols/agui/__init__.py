"""AG-UI: an end user's conversation with an agent, as a browser may see it."""
