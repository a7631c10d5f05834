"""The rules of answering a caller, which hold in every version of HTTP."""

from typing import Final

from proxy.messages import Call, Outcome, Request, Response
from proxy.messages.problem import problem
from proxy.timing import NEVER

# Longer than any client's own limit, so that the client closes first and never races the proxy.
KEEP_ALIVE_TIMEOUT: Final = 3600.0


def response_for(outcome: Outcome, call: Call) -> Response:
    return outcome if isinstance(outcome, Response) else problem(outcome, call)


def has_body(request: Request, response: Response) -> bool:
    return response.status != 204 and response.status != 304 and request.method != b"HEAD"


def declared_length(request: Request, response: Response, length: int | None) -> int:
    """The Content-Length to send with a body of that length, or -1 for none."""
    if response.status == 204:
        return -1
    if response.status == 304 or request.method == b"HEAD":
        omitted = response.omitted_length
        length = length if omitted is None and response.status != 304 else omitted
    return -1 if length is None else length


def outlives_caller(call: Call | None, streamed_status: int, received_all: bool) -> bool:
    """The end of an upload that was accepted early is still passed on, though its caller has left."""
    upload = None if call is None else call.upload
    return 200 <= streamed_status < 300 and received_all and upload is not None and not upload.complete


def is_open_ended(call: Call, streamed: Response | None) -> bool:
    """Whether the answer that is being streamed is of a kind that may never end."""
    if streamed is None:
        return False
    if call.is_grpc:
        return call.expires == NEVER
    kind = (streamed.headers.get(b"content-type") or b"").lower()
    return streamed.may_be_quiet or kind.startswith(b"multipart/x-mixed-replace") or b"stream=watch" in kind


def end_call(call: Call) -> None:
    call.inform = None
    if call.upload is not None:
        call.upload.close()
