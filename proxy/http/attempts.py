"""What is known of an attempt's upload, in any version of HTTP."""

from proxy.http.connection import SendFailed
from proxy.messages import BrokenStream, Failure, Request
from proxy.messages.reasons import BAD_REQUEST, TIMEOUT


def has_begun(request: Request, continued: bool) -> bool:
    """Not while the caller holds its body back for a `100 Continue`: that is a wait for the upstream."""
    if isinstance(request.body, bytes):
        return False
    return continued or request.body.size > 0 or not request.headers.get(b"expect")


def upload_failure(error: BrokenStream | SendFailed) -> Failure | None:
    """None if the upstream has closed, since it may have answered first."""
    if isinstance(error, BrokenStream):
        status = 408 if error.reason == TIMEOUT else 400
        return Failure(BAD_REQUEST, f"The upload failed. {error.detail}", sent=True, status=status)
    if error.reason == TIMEOUT:
        return Failure(TIMEOUT, "The upstream stopped reading the request", sent=True)
    return None
