"""onnxruntime sessions, configured for a daemon that is idle most of the time."""

from pathlib import Path

import onnxruntime


def create_onnx_session(model: Path | str, threads: int) -> onnxruntime.InferenceSession:
    """Create a CPU session with no memory arena, whose threads sleep instead of spinning."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
