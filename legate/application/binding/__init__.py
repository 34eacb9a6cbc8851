"""Bind an agent's definition to the live models, tools and sub-agents that it names."""
