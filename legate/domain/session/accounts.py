"""The accounts that hold the consents of A2A and MCP clients, which name no user."""

RESERVED = "legate:"
"""How an account's id begins. It is kept where a user's id is, so no user's may begin so."""
MIXED = f"{RESERVED}mixed"
"""The account of a session that more than one account has written to. It has no consents."""


def account_of(actor: str) -> str:
    """The account of an API token, given its actor: `token:NAME`, or `api`."""
    return RESERVED + actor
