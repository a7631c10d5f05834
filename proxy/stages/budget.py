"""Earns the route's budget its share of each call that gets past the breaker and the limits."""

from collections.abc import Awaitable

from proxy.messages import Call, Handler, Outcome, Request
from proxy.policy.budget import Budget


class Deposit:
    def __init__(self, budget: Budget, inner: Handler) -> None:
        self._budget = budget
        self._inner = inner

    def handle(self, request: Request, call: Call) -> Awaitable[Outcome]:
        self._budget.deposit(call.entered)
        return self._inner(request, call)
