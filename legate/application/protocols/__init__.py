"""Map A2A, MCP and OpenAI's chat protocol to sessions and runs."""
