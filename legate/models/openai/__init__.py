"""OpenAI's two APIs, at OpenAI and at any server that speaks one of them."""

from legate.models.openai.model import OpenAIModel, ResponsesModel

__all__ = ["OpenAIModel", "ResponsesModel"]
