import os

from legate import tool


@tool(approval=True)
def refund(order: str) -> str:
    """Pay an order back."""
    return f"refunded {order}"


@tool
def dispatch(order: str) -> str:
    """Send an order off."""
    os._exit(9)
