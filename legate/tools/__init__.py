"""Defining and running an agent's tools. Nothing here touches the log."""
