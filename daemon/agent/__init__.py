"""A Letta agent as a Pipecat processor. The public import is `roomside.daemon.LettaAgentProcessor`."""
