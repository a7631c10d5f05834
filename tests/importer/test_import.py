import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.config.advice import warnings
from proxy.config.errors import PolicyError
from proxy.config.loader import parse_policy
from proxy.config.resilience import CallCount, Doubling, Rates
from proxy.importer.convert import convert
from support.policies import invoke

BREAKER = "resilience4j.circuitbreaker"
RETRY = "resilience4j.retry"


@pytest.fixture
def run(tmp_path):
    def run(text, *options, name="application.properties"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return invoke("import", tmp_path / name, *options)

    return run


def routes(result):
    assert result.exit_code == 0, result.output
    policy = parse_policy(result.stdout)
    assert list(warnings(policy)) == []
    return {route.name: route for route in policy.routes}


def comments(result):
    return " ".join(word for line in result.stdout.splitlines() for word in line.partition("# ")[2].split())


def test_every_module_in_any_spelling(run):
    text = """\
app.version: @project.version@
resilience4j.circuitbreaker:
  configs:
    strict: {sliding-window-type: time_based, SLIDING_WINDOW_SIZE: 30, failureRateThreshold: 12.5}
    stricter: {base-config: strict, minimumNumberOfCalls: 7}
  instances:
    Pay-Ments:
      baseConfig: stricter
      waitDurationInOpenState: PT1.5S
      slowCallDurationThreshold: 800
      ignoreExceptions: [com.shop.Declined]
resilience4j:
  retry.backends.Pay-Ments: {maxAttempts: 4, waitDuration: 100}
  timelimiter.instances.Pay-Ments.timeout-duration: 1S
  thread-pool-bulkhead.instances.Pay-Ments: {maxThreadPoolSize: 6, queueCapacity: 2}
  ratelimiter.limiters.Pay-Ments: {limitForPeriod: 5, limitRefreshPeriod: 250ms}
"""
    result = run(text, name="application.yml")
    (route,) = routes(result).values()
    assert route.name == "Pay-Ments"
    assert route.breaker.rates == Rates(window=30.0, min_calls=7, failure_rate=0.125, slow_after=0.8)
    assert (route.breaker.open_for, route.retry.attempts, route.retry.backoff) == (1.5, 4, 0.1)
    assert (route.timeout.attempt, route.timeout.total) == (1, 4.3)
    assert (route.concurrency.max, route.concurrency.queue) == (6, 2)
    assert (route.rate_limit.rate, route.rate_limit.burst) == (20, 5)
    for named in ("ignoreExceptions com.shop.Declined", "retry is outside the breaker", "timeoutDuration 5s"):
        assert named in comments(result)


def test_resilience4j_keeps_its_own_defaults(run):
    found = routes(run(f"{BREAKER}.instances.a.registerHealthIndicator=true\n{RETRY}.instances.b=\n"))
    a, b = found["a"], found["b"]
    assert a.breaker.rates == Rates(window=CallCount(calls=100), min_calls=100)
    assert (a.breaker.open_for, a.breaker.probes, a.retry) == (60, 10, None)
    assert (b.retry.attempts, b.retry.backoff, b.breaker) == (3, 0.5, None)


def test_a_named_config_inherits_default_for_retries_but_not_for_breakers(run):
    found = routes(
        run(f"""
{BREAKER}.configs.default.permittedNumberOfCallsInHalfOpenState=2
{BREAKER}.configs.named.slidingWindowSize=5
{BREAKER}.configs.c.permittedNumberOfCallsInHalfOpenState=3
{BREAKER}.instances.a.baseConfig=named
{BREAKER}.instances.b.slidingWindowSize=6
{BREAKER}.instances.c.slidingWindowSize=7
{RETRY}.configs.default.maxAttempts=5
{RETRY}.configs.named.waitDuration=1
{RETRY}.instances.a.baseConfig=named
""")
    )
    assert {name: route.breaker.probes for name, route in found.items()} == {
        "a": 10,
        "b": 2,
        "c": 3,
        "default": 2,
    }
    assert (found["a"].retry.attempts, found["a"].retry.backoff) == (5, 0.001)


def test_backoff_flags_act_only_beside_the_wait(run):
    result = run(f"""
{BREAKER}.configs.base.enableExponentialBackoff=true
{BREAKER}.instances.a.baseConfig=base
{BREAKER}.instances.a.waitDurationInOpenState=1s
{RETRY}.configs.base.enableExponentialBackoff=true
{RETRY}.configs.base.exponentialBackoffMultiplier=3
{RETRY}.configs.base.exponentialMaxWaitDuration=4s
{RETRY}.instances.a.baseConfig=base
{RETRY}.instances.a.waitDuration=1s
""")
    route = routes(result)["a"]
    assert route.breaker.open_for == 1
    assert isinstance(route.retry.backoff, Doubling)
    assert (route.retry.backoff.initial, route.retry.backoff.max) == (1, 4)
    assert "a factor of 3" in comments(result)
    assert f"{BREAKER}.configs.base.enableExponentialBackoff" in comments(result)


def test_a_retry_has_no_budget_and_waits_for_no_restart(run):
    retry = routes(run(f"{RETRY}.instances.a="))["a"].retry
    assert (retry.budget, retry.connect_wait) == (None, None)


@pytest.mark.parametrize(("status", "attempts"), [(503, 3), (502, 1)])
async def test_an_imported_retry_makes_every_attempt_through_an_outage(
    run, proxy, raw_origin, status, attempts
):
    upstream = await raw_origin(status)
    listed = "feign.FeignException$ServiceUnavailable"
    result = run(f"{RETRY}.instances.a.waitDuration=1\n{RETRY}.instances.a.retryExceptions={listed}")
    sidecar = await proxy(policy=result.stdout.replace("http://127.0.0.1:8000", upstream.url))
    for _ in range(20):
        await sidecar.call("GET", "/a")
    assert len(upstream.requests) == 20 * attempts


@pytest.mark.parametrize(
    ("listed", "outcomes"),
    [
        ("com.shop.Busy", None),
        ("com.shop.Busy, java.net.ConnectException", {"connect"}),
        ("java.io.IOException, com.shop.Busy", {"connect", "reset"}),
    ],
)
def test_only_what_retry_exceptions_names_is_retried(run, listed, outcomes):
    result = run(f"{RETRY}.instances.a.retryExceptions={listed}")
    retry = routes(result)["a"].retry
    assert (retry and retry.on) == outcomes
    assert "retryExceptions com.shop.Busy. Only the code knows" in comments(result)


@pytest.mark.parametrize(("threshold", "slow_after"), [("800ms", 0.8), ("2s", None)])
def test_slow_calls_under_a_retry(run, threshold, slow_after):
    result = run(f"""
{BREAKER}.instances.a.slowCallDurationThreshold={threshold}
{RETRY}.instances.a.waitDuration=2s
resilience4j.timelimiter.instances.a.timeoutDuration=1s
""")
    assert routes(result)["a"].breaker.slow_after == slow_after
    assert ("with its retries and up to 4s of waits" in comments(result)) == bool(slow_after)


@pytest.mark.parametrize(
    ("more", "limits"),
    [
        ("", [100, 10, 100]),
        ("zuul.semaphore.max-semaphores=300", [300, 10, 300]),
        ("zuul.eureka.my-shop.semaphore.maxSemaphores=7", [7, 10, 100]),
        ("hystrix.command.my-shop.execution.isolation.semaphore.maxConcurrentRequests=5", [5, 10, 100]),
        ("hystrix.command.default.execution.isolation.strategy=THREAD", [100, 10, 100]),
        ("zuul.ribbon-isolation-strategy=thread", [10, 10, 10]),
    ],
)
def test_zuul_has_its_own_defaults(run, more, limits):
    result = run(f"""
zuul.routes.shop.serviceId=my-shop
hystrix.command.my-shop.execution.isolation.thread.timeoutInMilliseconds=20000
hystrix.command.Users#find().circuitBreaker.enabled=false
{more}
""")
    found = routes(result).values()
    assert [route.concurrency.max for route in found] == limits
    assert [route.timeout.total for route in found] == [20, 1, 4]
    assert "zuul.routes.shop.serviceId" in comments(result)


def test_a_thread_pool_without_a_queue_has_no_wait(run):
    limit = routes(run("resilience4j.thread-pool-bulkhead.instances.a.queueCapacity=0"))["a"].concurrency
    assert (limit.max, limit.queue) == (8, 0)


def test_hystrix(run):
    result = run("""
hystrix.command.default.circuitBreaker.sleepWindowInMilliseconds=7000
hystrix.command.Shop#find(Long).execution.isolation.thread.timeoutInMilliseconds=2500
hystrix.command.Shop#find(Long).threadPoolKeyOverride=shop
hystrix.command.Shop#find(Long).circuitBreaker.forceClosed=true
hystrix.command.ping.execution.isolation.strategy=SEMAPHORE
hystrix.command.ping.execution.isolation.semaphore.maxConcurrentRequests=3
hystrix.command.ping.execution.timeout.enabled=false
hystrix.command.ping.circuitBreaker.enabled=false
hystrix.command.ping.requestCache.enabled=false
hystrix.threadpool.shop.coreSize=4
hystrix.threadpool.shop.maximumSize=9
hystrix.threadpool.shop.maxQueueSize=50
ribbon.MaxAutoRetries=2
""")
    find, ping, default = routes(result).values()
    assert (find.name, find.timeout.total, find.breaker.open_for) == ("Shop-find-Long", 2.5, 7)
    assert (find.concurrency.max, find.concurrency.queue, find.breaker.mode) == (4, 5, "observe")
    assert (ping.timeout.total, ping.breaker, ping.concurrency.max) == (None, None, 3)
    assert (default.timeout.total, default.breaker.rates, default.retry) == (1, Rates(), None)
    assert "hystrix.command.ping.requestCache.enabled (application.properties:10)" in comments(result)
    assert "ribbon.MaxAutoRetries" in comments(result)


@pytest.mark.parametrize(
    ("profile", "attempts"),
    [(None, 3), ("prod", 4), ("prod,eu", 2), ("live", 4), ("old", 5), ("prod,file", 6)],
)
def test_profiles(run, tmp_path, profile, attempts):
    key = f"{RETRY}.instances.a.maxAttempts"
    (tmp_path / "application-file.properties").write_text(f"{key}=6")
    text = f"""\
spring.profiles: {{active: dev, group.live: [prod]}}
{key}: 2
---
spring.config.activate.on-profile: dev
{key}: 3
---
spring.config.activate.on-profile: prod & !(eu | us)
{key}: 4
---
spring.profiles: old, older
{key}: 5
"""
    result = run(text, *(["--profile", profile] if profile else []), name="application.yml")
    assert routes(result)["a"].retry.attempts == attempts
    assert "which is not active" in comments(result)


@pytest.mark.parametrize(
    ("expression", "holds"),
    [
        ("a, b & !(a | b)", True),
        ("x, a & x", False),
        ("a & x, b", True),
        ("!(!a & (x | y))", True),
        ("!a", False),
    ],
)
def test_profile_expressions(run, expression, holds):
    key = f"{RETRY}.instances.a.maxAttempts"
    result = run(f"{key}=2\n#---\nspring.config.activate.on-profile={expression}\n{key}=5", "--profile=a,b")
    assert routes(result)["a"].retry.attempts == (5 if holds else 2)


def test_a_profile_that_is_no_name_is_refused(run):
    result = run(f"{RETRY}.instances.a=", "--profile", "prod eu")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("--profile: expected names")


def test_a_properties_file_beside_the_yaml_wins_as_in_spring(run, tmp_path):
    (tmp_path / "application.properties").write_text(f"{RETRY}.instances.a.maxAttempts=6")
    result = run(f"{RETRY}.instances.a: {{maxAttempts: 2, waitDuration: 1s}}", name="application.yml")
    retry = routes(result)["a"].retry
    assert (retry.attempts, retry.backoff) == (6, 1)
    assert "Also read, as Spring would: application.properties." in comments(result)


@pytest.mark.parametrize(
    ("value", "is_default"), [("${tries:${UNSET}}", False), ("${UNSET:${tries}}", True), ("${far}", True)]
)
def test_nested_placeholders(run, value, is_default):
    result = run(f"tries=7\nfar=${{UNSET:7}}\n{RETRY}.instances.a.maxAttempts={value}")
    assert routes(result)["a"].retry.attempts == 7
    assert ("its placeholder's default" in comments(result)) == is_default


def test_placeholders_come_from_the_file_and_no_secret_is_copied(run, monkeypatch):
    monkeypatch.setenv("WAIT", "9s")
    result = run(f"""
db.password=hunter2
tries=5
feign.client.token=hunter2
{RETRY}.instances.a.maxAttempts=${{tries}}
{RETRY}.instances.a.waitDuration=${{WAIT:2s}}
{RETRY}.instances.a.retryExceptions=${{db.password}},hunter2
{RETRY}.instances.a.apiKey=hunter2
{BREAKER}.instances.a.slidingWindowSize=${{SIZE}}
""")
    retry = routes(result)["a"].retry
    assert (retry.attempts, retry.backoff) == (5, 2)
    assert "slidingWindowSize (application.properties:9), whose placeholder" in comments(result)
    assert "hunter2" not in result.output


def test_a_properties_file_as_windows_saves_it(run):
    text = f"# Zeitüberschreitung\r\n{RETRY}.instances.a.max-attempts : \\\r\n   7 \r\n"
    for encoding in ("latin-1", "utf-8-sig"):
        assert routes(run(text.encode(encoding)))["a"].retry.attempts == 7


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"\n{RETRY}.instances.a.waitDuration=1.5s",
            ":2:1: resilience4j.retry.instances.a.waitDuration: expected a",
        ),
        (f"{RETRY}.instances.a.maxAttempts=hunter2", "expected a whole number"),
        (f"{RETRY}.instances.a.baseConfig=absent", "names nothing under `configs`"),
        (f"{RETRY}.instances.a.baseConfig=b\n{RETRY}.configs.b.baseConfig=b", "round in a circle"),
        ("spring.config.activate.on-profile=a & (b", "not a profile expression"),
        ("server.port=80", "found no Resilience4j instance"),
        ("dir=C:\\users", ":1:1: \\u needs four hex digits"),
        (f"{RETRY}.instances.a=".encode("utf-16"), "save the file as UTF-8"),
    ],
)
def test_what_spring_would_refuse(run, text, expected):
    result = run(text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected in result.stderr
    assert "hunter2" not in result.stderr


_SETTINGS = {
    "resilience4j.circuitbreaker.instances": "slidingWindowSize failureRateThreshold waitDurationInOpenState "
    "slowCallDurationThreshold slowCallRateThreshold enableExponentialBackoff exponentialBackoffMultiplier",
    "resilience4j.retry.instances": "maxAttempts waitDuration enableExponentialBackoff",
    "resilience4j.timelimiter.instances": "timeoutDuration",
    "resilience4j.ratelimiter.instances": "limitForPeriod limitRefreshPeriod",
    "resilience4j.bulkhead.instances": "maxWaitDuration",
    "hystrix.command": "execution.isolation.thread.timeoutInMilliseconds "
    "circuitBreaker.requestVolumeThreshold",
    "hystrix.threadpool": "coreSize maxQueueSize",
}
_LINES = st.builds(
    lambda setting, name, value: f"{setting[0]}.{name}.{setting[1]}={value}",
    st.sampled_from([(prefix, key) for prefix, keys in _SETTINGS.items() for key in keys.split()]),
    st.sampled_from(["a", "a", "a", "default", "null", "1e3", "a!", "商品", "[x.y]", "a\\nb", "-"]),
    st.sampled_from(["0", "1", "1", "2", "100", "999999999", "1ns", "365d"]),
)


@given(st.lists(_LINES, min_size=1, max_size=5))
def test_whatever_is_imported_is_a_valid_policy(tmp_path, lines):
    path = tmp_path / "application.properties"
    path.write_text("\n".join(lines))
    try:
        text = convert(path, [])
    except PolicyError:
        return
    assert parse_policy(text).routes
