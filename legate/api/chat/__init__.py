"""Agents as models, on `/v1/chat/completions`."""
