"""A few rules in place of a model, so that the shop runs without a key."""

import json

from legate import Request, ToolCall
from legate.testing import FunctionModel, call


def reply(request: Request) -> str | ToolCall:
    last = request.messages[-1]
    if last.role == "user":
        if any(word in last.text.lower() for word in ("broke", "refund")):
            return call("list_orders")
        return "I am here. If a lamp is broken, tell me, and send a photo."
    if last.is_error:
        return "I am sorry, that refund was not made."
    if last.tool == "refund":
        return next(line for line in last.text.splitlines() if "Refunded" in line)
    for order in json.loads(last.text):
        if not order["refunded"]:
            return call("refund", order=order["id"], amount=order["price"])
    return "You have no order left to refund."


model = FunctionModel(reply)
