"""The input chain: from microphone samples to wake words and utterances."""
