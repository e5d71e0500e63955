"""Audio: devices, echo cancellation, wake word, turn detection, speech to text and text to speech."""

import os

from roomside.audio.allocator import limit_malloc_arenas

# onnxruntime reads this variable at import; its `disable_telemetry_events` takes effect too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# The arrays are small, so a BLAS thread pool would only compete with the speech models for CPU.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Huge pages would fill the holes that `release_memory` leaves in the heap.
os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
limit_malloc_arenas()
