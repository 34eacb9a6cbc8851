"""Audit, back up, restore and check the store."""
