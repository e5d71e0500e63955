"""Training of audio/aec/near_end_detector.onnx: run `scenes`, then `train`. See docs/echo.md."""
