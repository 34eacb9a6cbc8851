"""Anthropic, OpenRouter, Azure, Bedrock, DeepSeek, Groq and Mistral, on Pydantic AI's model layer.

Only `adapter` and `media` can be imported without the `providers` extra.
"""
