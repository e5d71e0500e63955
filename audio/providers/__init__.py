"""Remote speech providers: Wyoming servers, OpenAI-compatible endpoints and Pipecat services."""
