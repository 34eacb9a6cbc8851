"""The AgentDefinition aggregate, and what a definition holds."""
