"""Google's models, through google-genai: at the Gemini API and at Vertex AI."""

from legate.models.gemini.model import GeminiModel, VertexModel

__all__ = ["GeminiModel", "VertexModel"]
