"""Size-limited reading of response bodies and server-sent events.

letta-client's own event decoder has no size limit and takes quadratic time on a large event.
"""

from collections.abc import AsyncIterable, AsyncIterator
from typing import override

import httpx

from roomside.bridge.letta.messages import MAX_MESSAGE_BYTES, create_size_error


def is_event_stream(response: httpx.Response) -> bool:
    return response.is_success and "text/event-stream" in response.headers.get("content-type", "")


class _SizeLimitedBody(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream) -> None:
        self._stream = stream

    @override
    async def __aiter__(self) -> AsyncIterator[bytes]:
        byte_count = 0
        async for chunk in self._stream:
            if (byte_count := byte_count + len(chunk)) > MAX_MESSAGE_BYTES:
                raise create_size_error()
            yield chunk

    @override
    async def aclose(self) -> None:
        await self._stream.aclose()


async def limit_body_size(response: httpx.Response) -> None:
    """An httpx response hook. An event stream is limited per event instead, by `iterate_events`."""
    if isinstance(response.stream, httpx.AsyncByteStream) and not is_event_stream(response):
        response.stream = _SizeLimitedBody(response.stream)


async def iterate_events(chunks: AsyncIterable[bytes]) -> AsyncIterator[tuple[bytes, bytes]]:
    """Yield the name and data of each event that has data. Raises `MessageLimitError`."""
    line, name, byte_count = bytearray(), b"", 0
    data_lines: list[bytes] = []
    async for chunk in chunks:
        for index, piece in enumerate(chunk.split(b"\n")):
            if index:  # The previous piece completed a line.
                field, separator, value = bytes(line).removesuffix(b"\r").partition(b":")
                line.clear()
                if field == b"data":
                    data_lines.append(value.removeprefix(b" "))
                elif field == b"event":
                    name = value.strip()
                elif not field and not separator:
                    if data_lines:
                        yield name, b"\n".join(data_lines)
                    name, data_lines, byte_count = b"", [], 0
            line += piece
            if (byte_count := byte_count + len(piece)) > MAX_MESSAGE_BYTES:
                raise create_size_error()
