import threading

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from roomside.audio.aec.render_buffer import CAPACITY_SAMPLES, RenderBuffer


@given(
    st.lists(st.integers(0, CAPACITY_SAMPLES + 9), max_size=6),
    st.integers(-9, CAPACITY_SAMPLES + 9),
    st.integers(0, 5000),
)
def test_reads_return_what_was_written_in_any_chunk_sizes(sizes, lookback, length):
    pcm = (np.arange(sum(sizes)) % 30011 + 1).astype(np.int16)
    buffer = RenderBuffer()
    for chunk in np.split(pcm, np.cumsum(sizes, dtype=int)):
        buffer.write(chunk)
    positions = np.arange(length) + len(pcm) - lookback
    is_stored = (positions >= max(len(pcm) - CAPACITY_SAMPLES, 0)) & (positions < len(pcm))
    read = buffer.read(len(pcm) - lookback, len(pcm) - lookback + length) * 32768
    assert np.array_equal(read[is_stored], pcm[positions[is_stored]])
    assert not read[~is_stored].any()


def test_concurrent_read_never_sees_a_partial_write():
    buffer = RenderBuffer()
    writer = threading.Thread(target=lambda: [buffer.write(np.ones(333, np.int16)) for _ in range(5000)])
    buffer.write(np.ones(100, np.int16))
    writer.start()
    while writer.is_alive():
        end = buffer.position
        read = buffer.read(end - 100, end)
        assert read.all() or buffer.position - end > CAPACITY_SAMPLES - 100
