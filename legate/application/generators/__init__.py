"""Generate files: starter projects, agents, tools and deployments."""
