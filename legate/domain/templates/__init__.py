"""Jinja2 templates and conditions."""
