"""Speech output: synthesis, buffering and mixing. No imports here: the state machine uses speech_handle."""
