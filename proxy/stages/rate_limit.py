"""Turns away the calls beyond a route's rate."""

from proxy.config.load import RateLimitSettings
from proxy.messages import Call, Failure, Handler, Outcome, Request
from proxy.messages.reasons import RATE_LIMITED
from proxy.policy.rate import TokenBucket


class RateLimit:
    def __init__(self, settings: RateLimitSettings, bucket: TokenBucket, inner: Handler) -> None:
        self._settings = settings
        self._bucket = bucket
        self._inner = inner

    async def handle(self, request: Request, call: Call) -> Outcome:
        if call.is_delivery:
            wait = self._bucket.take_spare(self._settings, call.entered)
        else:
            wait = self._bucket.take(self._settings, call.entered)
        if wait:
            return Failure(RATE_LIMITED, "The route is over its rate limit", retry_after=wait)
        return await self._inner(request, call)
