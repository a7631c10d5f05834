"""Hystrix's commands as routes. The defaults here are those of its release 1.5."""

from collections.abc import Iterator

from proxy.config.units import format_duration, format_share
from proxy.importer.draft import DEFAULT, RouteDraft, Value
from proxy.importer.spring import Key, relaxed
from proxy.importer.values import Block, Source

# These shape Hystrix's own threads and statistics, and decide nothing about a call.
_NO_EFFECT_ON_CALLS = (
    "keepAliveTimeMinutes",
    "metrics.healthSnapshot.intervalInMilliseconds",
    "metrics.rollingPercentile.bucketSize",
    "metrics.rollingPercentile.enabled",
    "metrics.rollingPercentile.numBuckets",
    "metrics.rollingPercentile.timeInMilliseconds",
    "metrics.rollingStats.numBuckets",
    "requestLog.enabled",
)

_STRATEGY = "execution.isolation.strategy"
_PERMITS = "execution.isolation.semaphore.maxConcurrentRequests"
_TIMEOUT = "execution.isolation.thread.timeoutInMilliseconds"

Groups = dict[str, dict[str, Key]]


def routes(source: Source) -> Iterator[RouteDraft]:
    commands, pools = source.groups("hystrix", "command"), source.groups("hystrix", "threadpool")
    zuul = {".".join(key[1:]): key for key in source.properties if key[0] == "zuul"}
    for name in dict.fromkeys([*commands, DEFAULT]) if commands or pools or zuul else ():
        origin = "Hystrix's `default` command." if name == DEFAULT else f"Hystrix command {name}."
        route = RouteDraft(name, origin, {"retry": "off"})
        route.notes["retry"].append(
            "Hystrix does not retry." + (" Ribbon's retries are not read." if zuul else "")
        )
        is_zuuls = bool(zuul) and "#" not in name  # Feign names its commands Class#method.
        timeout = _timeout(_block(source, commands, name, route.notes["timeout"]), is_zuuls)
        route.blocks["timeout"] = timeout
        route.blocks["breaker"] = _breaker(_block(source, commands, name, route.notes["breaker"]))
        command = _block(source, commands, name, route.notes["concurrency"])
        if is_zuuls:
            own = Block(source, [] if name == DEFAULT else [commands[name]], command.notes)
            limit = _zuuls_permits(name, own, Block(source, [zuul], command.notes))
        elif command.choice(_STRATEGY, "THREAD", "SEMAPHORE") == "SEMAPHORE":
            limit = command.count(_PERMITS, default=10)
        else:
            limit = None
        if limit is not None:
            route.blocks["concurrency"] = {"max": limit}
        else:
            pool = _block(source, pools, command.text("threadPoolKeyOverride") or name, command.notes)
            route.blocks["concurrency"] = _thread_pool(pool, timeout)
        yield route


def _block(source: Source, groups: Groups, name: str, notes: list[str]) -> Block:
    block = Block(source, [groups.get(name, {}), groups.get(DEFAULT, {})], notes)
    block.ignore(*_NO_EFFECT_ON_CALLS)
    return block


def _milliseconds(block: Block, name: str, default: int) -> str:
    return format_duration(block.count(name, default=default, most=2**31 - 1) / 1000)


def _zuuls_permits(name: str, own: Block, zuul: Block) -> int | None:
    """None for a thread pool. Zuul sets these in code, over Hystrix's `default` but under a command's own."""
    strategy = zuul.choice("ribbonIsolationStrategy", "SEMAPHORE", "THREAD")
    if own.find(_STRATEGY):
        strategy = own.choice(_STRATEGY, "SEMAPHORE", "THREAD")
    if strategy == "THREAD":
        return None
    for_service = f"eureka.{relaxed(name)}.semaphore.maxSemaphores"
    own.notes.append(
        "The file has `zuul` settings, so this is Zuul's semaphore, by default of 100. Each of its services "
        "had its own. For a command that is not Zuul's, Hystrix's default is 10."
    )
    return own.count(_PERMITS, default=zuul.count(for_service, "semaphore.maxSemaphores", default=100))


def _timeout(command: Block, is_zuuls: bool) -> str:
    if is_zuuls and not command.find(_TIMEOUT):
        command.notes.append(
            "Zuul's timeout was Ribbon's (ConnectTimeout + ReadTimeout) for each attempt. Those are not "
            "read: 4s is what their defaults give."
        )
    limit = _milliseconds(command, _TIMEOUT, 4000 if is_zuuls else 1000)
    return limit if command.flag("execution.timeout.enabled", True) else "off"


def _breaker(command: Block) -> Value:
    percent = command.count("circuitBreaker.errorThresholdPercentage", default=50, most=100)
    breaker: dict[str, Value] = {
        "window": _milliseconds(command, "metrics.rollingStats.timeInMilliseconds", 10_000),
        "min_calls": max(command.count("circuitBreaker.requestVolumeThreshold", default=20, least=0), 1),
        "failure_rate": format_share(percent / 100),
        "open_for": _milliseconds(command, "circuitBreaker.sleepWindowInMilliseconds", 5000),
    }
    if command.flag("circuitBreaker.forceClosed", False):
        breaker["mode"] = "observe"
    if command.flag("circuitBreaker.forceOpen", False):
        command.no_equal("Use `sidefuse breaker force-open`.", "circuitBreaker.forceOpen")
    if not command.flag("circuitBreaker.enabled", True):
        return "off"
    command.notes.append(
        "Hystrix counts a call that `concurrency` turns away as a failure. This breaker does not."
    )
    return breaker


def _thread_pool(pool: Block, timeout: str) -> Value:
    core, maximum = pool.count("coreSize", default=10, least=0), pool.count("maximumSize", default=10)
    threads = max(core, maximum if pool.flag("allowMaximumSizeToDivergeFromCoreSize", False) else 1)
    queue = min(
        pool.count("maxQueueSize", default=-1, least=-1),
        pool.count("queueSizeRejectionThreshold", default=5, least=-1),
    )
    pool.notes.append(
        "In Hystrix the commands of a group share a thread pool. This limit is the route's alone."
    )
    if queue <= 0:
        return {"max": threads}
    if timeout == "off":
        pool.notes.append("In Hystrix a call could wait for ever, so `wait` is a guess.")
    return {"max": threads, "queue": queue, "wait": "1m" if timeout == "off" else timeout}
