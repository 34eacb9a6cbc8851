"""The demo's imaginary shop, whose tools any process has so that its sessions can be forked."""

from legate import ToolArgumentError, tool

AGENT = "demo-refunds"
ORDERS = {"A-1042": {"item": "desk lamp", "customer": "ada@example.com", "price": 42.5}}


@tool(effect="read")
def find_order(order_id: str) -> object:
    """Look up an order: its item, its customer and the price paid."""
    if order_id not in ORDERS:
        raise ToolArgumentError(f"there is no order {order_id}")
    return ORDERS[order_id]


@tool(effect="write")
def refund(order_id: str, amount: float) -> str:
    """Pay an amount back to the customer of an order."""
    if not 0 < amount <= find_order.run(order_id)["price"]:
        raise ToolArgumentError("a refund is more than 0, and no more than the price paid")
    return f"refunded {amount:.2f} EUR, reference R-7731"


TOOLS = (find_order, refund)
