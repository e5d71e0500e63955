"""The REST API of the Python server and of Letta Cloud, through letta-client."""
