"""What the access log says of a call. Of all that a caller sends: the method, the path and a request id."""

from json.encoder import encode_basestring_ascii as quoted

from proxy.messages import Call, Failure, Outcome, Request, Stream
from proxy.messages.harmless import bare_path
from proxy.messages.reasons import CANCELLED
from proxy.queue.step import ALWAYS
from proxy.stages.meter import CALLER_LEFT
from proxy.telemetry.log_format import timestamp


def reason_of(outcome: Outcome | None) -> str:
    """How the upstream's part ended, also when a fallback then answered."""
    if outcome is None:
        return CANCELLED
    if isinstance(outcome, Failure) or not outcome.fallback:
        return outcome.reason
    return (outcome.headers.get(b"x-sidefuse-reason") or b"").decode("latin-1") or outcome.reason


def access_line(request: Request, call: Call, outcome: Outcome | None, seconds: float, now: float) -> str:
    """JSON, written out by hand: `json.dumps` would cost as much as the rest of the call."""
    status, more = CALLER_LEFT, ""
    if isinstance(outcome, Failure):
        status, more = outcome.status, f',"detail":{quoted(outcome.detail)}'
    elif outcome is not None:
        status = outcome.status
        if outcome.fallback:
            more = f',"fallback":"{outcome.fallback}"'
        if isinstance(outcome.body, Stream) and outcome.body.broken is not None:
            more += f',"body_broken":"{outcome.body.broken.reason}"'
    reason = reason_of(outcome)
    level = "warning" if (outcome is not None and outcome.failed) or (more and reason != ALWAYS) else "info"
    attempts = ""
    for each in call.attempts:
        attempts += (
            f',{{"reason":"{each.reason}","start_ms":{(each.started - call.started) * 1000:.3f},'
            f'"ms":{each.seconds * 1000:.3f},"endpoint":{quoted(each.endpoint)}}}'
        )
    return (
        f'{{"time":"{timestamp(now)}","level":"{level}","message":"call","route":"{call.route}",'
        f'"method":{quoted(request.method.decode("latin-1"))},"path":{quoted(bare_path(request.target))},'
        f'"status":{status},"reason":{quoted(reason)}{more},"ms":{seconds * 1000:.3f},'
        f'"start":{now - seconds:.6f},"id":{quoted(call.id.decode("latin-1"))},'
        f'"attempts":[{attempts[1:]}]}}\n'
    )
