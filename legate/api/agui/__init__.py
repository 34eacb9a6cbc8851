"""AG-UI, for browser front ends: at `/agui/{name}`, or in a route of a host application."""
