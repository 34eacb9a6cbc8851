from legate import ToolContext, tool


@tool
def post_notice(text: str, context: ToolContext) -> str:
    """Put a notice on the shop's board."""
    context.state.append("app:board", text)
    return f"Posted: {text}"
