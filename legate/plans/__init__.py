"""Change plans. The public names are those that a package needs to add a type of resource."""

from legate.plans.sandboxes.base import ResourceType, Sandbox
from legate.plans.sandboxes.copies import CopiedFiles

__all__ = ["CopiedFiles", "ResourceType", "Sandbox"]
