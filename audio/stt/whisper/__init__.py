"""Whisper on onnxruntime, at a cost proportional to the duration of the speech."""
