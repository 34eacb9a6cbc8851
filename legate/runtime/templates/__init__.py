"""Evaluating templates within limits of time and memory."""
