"""The body of a read, such as a QUERY, which is part of its key however it arrives."""

from proxy.messages import NO_HEADERS, BrokenStream, Call, Replay, Request, Response


async def arrived(upload: Replay) -> bytes | None:
    """All of it, if all has come and was kept. Never waits."""
    if not upload.replayable or not _is_whole(upload) or upload.source.trailers.raw:
        return None
    body = bytearray()
    while len(body) < upload.size:
        body += await upload.read_at(len(body))
    return bytes(body)


async def awaited(upload: Replay, largest: int, request: Request, call: Call) -> bytes | None:
    """Reads what no attempt has, as when the circuit is open. A later step can still send it."""
    if (upload.source.length or 0) > largest:
        return None
    if upload.size == 0 and request.headers.get(b"expect") and call.inform:
        call.inform(Response(100, NO_HEADERS))
    try:
        while upload.replayable and not _is_whole(upload):
            await upload.read_at(upload.size)
    except BrokenStream:
        return None
    return await arrived(upload)


def _is_whole(upload: Replay) -> bool:
    return upload.complete or upload.size == upload.source.length
