"""Resilience4j's instances as routes. The defaults here are those of its release 2."""

from collections.abc import Iterator

from proxy.config.resilience import TimeoutSettings
from proxy.config.units import format_duration, format_rate, format_share
from proxy.importer.draft import DEFAULT, RouteDraft, Value, flow
from proxy.importer.exceptions import outcomes_of
from proxy.importer.instances import Module
from proxy.importer.values import YEAR, Block, Source

# The route key that each module becomes.
_MODULES = {
    "circuitbreaker": "breaker",
    "retry": "retry",
    "timelimiter": "timeout",
    "bulkhead": "concurrency",
    "threadpoolbulkhead": "concurrency",
    "ratelimiter": "rate_limit",
}
_USUAL_DEADLINE = TimeoutSettings.model_fields["total"].default
_GUESSED_CPUS = 8
_GUESSED_WAITERS = 1000
_UNCAPPED_DOUBLINGS = 6


def routes(source: Source) -> Iterator[RouteDraft]:
    modules = {name: Module(source, name) for name in _MODULES}
    for name in dict.fromkeys(*module.instances for module in modules.values()):
        origin = "Resilience4j's `default` configs." if name == DEFAULT else f"Resilience4j instance {name}."
        route = RouteDraft(name, origin, {"breaker": "off", "retry": "off"})
        blocks = {key: module.block(name, route.notes[_MODULES[key]]) for key, module in modules.items()}
        for key, module in modules.items():
            if blocks[key] is None and DEFAULT in module.configs:
                note = f"No {key} has this name. If the code asks for one, it gets that of route `default`."
                route.notes[_MODULES[key]].append(note)

        attempts, waits = 1, 0.0
        if retry := blocks["retry"]:
            pause = modules["retry"].backoff_block(name, "waitDuration", retry.notes)
            attempts, waits = _retry(route, retry, pause, is_timed=blocks["timelimiter"] is not None)
        each, total = _timeout(route, blocks["timelimiter"], attempts, waits)
        if breaker := blocks["circuitbreaker"]:
            pause = modules["circuitbreaker"].backoff_block(name, "waitDurationInOpenState", breaker.notes)
            settings = route.blocks["breaker"] = _breaker(breaker, pause, each)
            if attempts > 1:
                breaker.notes.append(
                    "In Resilience4j the retry is outside the breaker, which counts every attempt. "
                    "This one counts each call once, after its retries, and so trips later."
                )
                if isinstance(settings, dict) and "slow_after" in settings:
                    breaker.notes.append(
                        "Resilience4j timed each attempt. `slow_after` times the whole call, with its "
                        f"retries and up to {format_duration(waits)} of waits, so quick attempts can add "
                        "up to a slow call and trip it sooner. Raise it if they should not."
                    )
        if pool := blocks["threadpoolbulkhead"]:
            route.blocks["concurrency"] = _thread_pool(pool, total)
        if bulkhead := blocks["bulkhead"]:
            if pool:
                bulkhead.notes.append(
                    f"Its thread-pool bulkhead would be {flow(route.blocks['concurrency'])}."
                )
            route.blocks["concurrency"] = _bulkhead(bulkhead)
        if limiter := blocks["ratelimiter"]:
            route.blocks["rate_limit"] = _rate_limit(limiter)
        yield route


def _retry(route: RouteDraft, block: Block, pause: Block, is_timed: bool) -> tuple[int, float]:
    """Also gives the attempts, and the longest that the waits between them take."""
    attempts = block.count("maxAttempts", "maxRetryAttempts", default=3)
    first, longest = _waits(pause, "waitDuration", 0.5, "exponentialMaxWaitDuration", least=0)
    outcomes = _retried_outcomes(block, is_timed)
    block.no_equal(
        "Every outcome in `retry.on` is retried here, even one that this ruled out.",
        "ignoreExceptions",
        "retryExceptionPredicate",
    )
    block.no_equal("See `expect` and `retry.strategy`.", "resultPredicate", "intervalBiFunction")
    block.no_equal("The caller gets the last outcome.", "failAfterMaxAttempts")
    if attempts == 1 or outcomes == []:
        return 1, 0.0
    retry: dict[str, Value] = {"attempts": attempts, "backoff": _doubling(first, longest)}
    if outcomes:
        retry["on"] = f"[{', '.join(outcomes)}]"
    route.blocks["retry"] = retry | {"budget": "off", "connect_wait": "off"}
    jitter = " Each wait is a random part of its length." if longest > first else ""
    block.notes.append(
        "`budget` and `connect_wait` are off, as Resilience4j has neither. Remove them to spare a failing "
        f"upstream and to wait out restarts. A write is sent twice only if `idempotent` allows.{jitter}"
    )
    doublings = min(attempts - 1, 64)
    waits = sum(min(first * 2**at, longest) for at in range(doublings))
    return attempts, waits + (attempts - 1 - doublings) * longest


def _retried_outcomes(block: Block, is_timed: bool) -> list[str] | None:
    """None unless `retryExceptions` narrows them."""
    if not block.find("retryExceptions"):
        return None
    outcomes, unknown = outcomes_of(classes := block.classes("retryExceptions"))
    # Resilience4j retries what the list or the predicate takes.
    if not classes or block.find("retryExceptionPredicate"):
        block.no_equal("The outcomes in `retry.on` are retried here, whatever it names.", "retryExceptions")
        return None
    if "timeout" in outcomes and not is_timed:
        outcomes.remove("timeout")
        block.notes.append("To retry timeouts, set `timeout.attempt` and add `timeout` to `retry.on`.")
    if unknown:
        block.notes.append(
            f"Not imported: retryExceptions {', '.join(unknown)}. Only the code knows which answers raise "
            "these, so they are not retried here. List those outcomes in `retry.on`."
        )
    block.notes.append(
        "`on` holds the outcomes that the exceptions in retryExceptions usually stand for."
        if outcomes
        else "The retry is off, since retryExceptions names nothing else that is known here."
    )
    return outcomes


def _waits(block: Block, name: str, default: float, cap: str, least: float) -> tuple[float, float]:
    """The first wait and the longest."""
    first = block.duration(name, default, least)
    if block.flag("enableRandomizedWait", False):
        block.no_equal(
            "Only a doubling `backoff` has jitter.", "enableRandomizedWait", "randomizedWaitFactor"
        )
    if not block.flag("enableExponentialBackoff", False) or first < 0.001:
        return first, first
    multiplier = block.number("exponentialBackoffMultiplier", 1.5, 1, 1e6)
    if multiplier == 1:
        return first, first
    if multiplier != 2:
        block.notes.append(f"The wait doubles here; in Resilience4j it grew by a factor of {multiplier:g}.")
    # Resilience4j applies the cap only beside an explicit multiplier.
    if not block.find("exponentialBackoffMultiplier") or not block.find(cap):
        block.notes.append("In Resilience4j the wait had no cap, so `max` is a guess.")
    return first, max(first, block.duration(cap, min(first * 2**_UNCAPPED_DOUBLINGS, YEAR)))


def _doubling(first: float, longest: float) -> Value:
    if longest == first:
        return format_duration(first)
    return {"initial": format_duration(first), "max": format_duration(longest)}


def _timeout(route: RouteDraft, block: Block | None, attempts: int, waits: float) -> tuple[float, float]:
    """The limit of each attempt, which a time limiter sets, and a total that leaves room for all of them."""
    if block is None:
        total = float(min(_USUAL_DEADLINE + waits, YEAR))
        route.notes["timeout"].append("It had no time limiter. This deadline is a guess; `off` removes it.")
        route.blocks["timeout"] = format_duration(total)
        return _USUAL_DEADLINE, total
    attempt = block.duration("timeoutDuration", 1.0)
    if not block.flag("cancelRunningFuture", True):
        block.no_equal("A call that times out is always cancelled.", "cancelRunningFuture")
    total = min(attempts * attempt + waits, 2 * YEAR)
    both: Value = {"total": format_duration(total), "attempt": format_duration(attempt)}
    route.blocks["timeout"] = both if attempts > 1 else format_duration(total)
    return attempt, total


def _breaker(block: Block, pause: Block, longest_attempt: float) -> Value:
    size = block.count("slidingWindowSize", "ringBufferSizeInClosedState", default=100, most=1_000_000)
    minimum = block.count("minimumNumberOfCalls", "ringBufferSizeInClosedState", default=100)
    by_count = block.choice("slidingWindowType", "COUNT_BASED", "TIME_BASED") == "COUNT_BASED"
    breaker: dict[str, Value] = {
        "window": f"{size} calls" if by_count else f"{size}s",
        "min_calls": min(minimum, size) if by_count else minimum,
        "failure_rate": format_share(block.number("failureRateThreshold", 50, 0.001, 100) / 100),
    }
    slow_after = block.duration("slowCallDurationThreshold", 60.0)
    slow_rate = block.number("slowCallRateThreshold", 100, 0.001, 100) / 100
    if slow_after < longest_attempt:
        breaker |= {"slow_after": format_duration(slow_after), "slow_rate": format_share(slow_rate)}
    else:
        block.no_equal(
            "The timeout ends an attempt before it is slow.",
            "slowCallDurationThreshold",
            "slowCallRateThreshold",
        )
    waits = _waits(
        pause, "waitDurationInOpenState", 60.0, "exponentialMaxWaitDurationInOpenState", least=0.001
    )
    breaker["open_for"] = _doubling(*waits)
    breaker["probes"] = block.count(
        "permittedNumberOfCallsInHalfOpenState", "ringBufferSizeInHalfOpenState", default=10
    )

    block.ignore("automaticTransitionFromOpenToHalfOpenEnabled")  # Either way, the next call is a probe.
    block.no_equal(
        "Every outcome in `breaker.on` is a failure here, named or not.",
        "recordExceptions",
        "recordFailurePredicate",
    )
    block.no_equal(
        "Nothing is ignored here: an outcome is a failure if it is in `breaker.on`, and else a success.",
        "ignoreExceptions",
        "ignoreExceptionPredicate",
    )
    block.no_equal("See `expect`.", "recordResultPredicate")
    why = "A probe that has no answer after `open_for` makes room for another."
    block.no_equal(why, "maxWaitDurationInHalfOpenState", "transitionToStateAfterWaitDuration")
    state = block.choice(
        "initialState", "CLOSED", "OPEN", "HALF_OPEN", "FORCED_OPEN", "DISABLED", "METRICS_ONLY"
    )
    if state == "METRICS_ONLY":
        breaker["mode"] = "observe"
    elif "OPEN" in state:
        block.no_equal("A breaker starts closed; see `sidefuse breaker force-open`.", "initialState")
    return "off" if state == "DISABLED" else breaker


def _bulkhead(block: Block) -> Value:
    limit: dict[str, Value] = {"max": block.count("maxConcurrentCalls", default=25)}
    if wait := block.duration("maxWaitDuration", 0.0, least=0):
        block.notes.append("In Resilience4j any number of calls could wait, so `queue` is a guess.")
        limit |= {"queue": _GUESSED_WAITERS, "wait": format_duration(max(wait, 0.001))}
    return limit


def _thread_pool(block: Block, total: float) -> Value:
    core = block.count("coreThreadPoolSize", default=1)
    block.ignore("keepAliveDuration", "contextPropagators")
    if not block.find("maxThreadPoolSize"):
        block.notes.append("The thread pool had a thread for each CPU, so its `max` is a guess.")
    limit: dict[str, Value] = {"max": block.count("maxThreadPoolSize", default=max(core, _GUESSED_CPUS))}
    if queue := block.count("queueCapacity", default=100, least=0):
        limit |= {"queue": queue, "wait": format_duration(total)}
    return limit


def _rate_limit(block: Block) -> Value:
    calls = block.count("limitForPeriod", default=50)
    period = block.duration("limitRefreshPeriod", 500e-9, least=1e-9)
    if wait := block.duration("timeoutDuration", 5.0, least=0):
        block.notes.append(
            f"Not imported: timeoutDuration {format_duration(wait)}. A call over the rate gets 429 at once."
        )
    return {"rate": format_rate(min(calls / period, 1e12)), "burst": calls}
