"""Outbound authentication: schemes, tokens, URL mappings and the guard on addresses."""
