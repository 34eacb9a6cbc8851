"""Outbound authentication: stored credentials, OAuth tokens and each tool call's access."""
