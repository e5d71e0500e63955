"""The WebSocket protocol of Letta Code's App Server."""
