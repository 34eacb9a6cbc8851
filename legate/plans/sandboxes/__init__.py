"""The sandboxes of the built-in resource types, in which a plan works on a copy."""
