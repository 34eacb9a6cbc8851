"""Inbound webhooks, and subscriptions that post events to other systems."""
