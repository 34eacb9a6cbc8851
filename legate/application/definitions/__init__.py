"""Agents as they are written: in Python, in files and in a project's folder."""
