"""Models behind HTTP, for the clients of LibreTranslate and OpenAI and for a browser."""
