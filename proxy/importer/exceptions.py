"""The outcomes that well-known Java exceptions stand for."""

_NETWORK = ("connect", "reset", "timeout")
_EVERYTHING = (*_NETWORK, "5xx")
_BY_STATUS = {
    "TooManyRequests": "429",
    "InternalServerError": "500",
    "BadGateway": "502",
    "ServiceUnavailable": "503",
    "GatewayTimeout": "504",
}
_WEB = "org.springframework.web.client."
_REACTIVE = "org.springframework.web.reactive.function.client."

_OUTCOMES: dict[str, tuple[str, ...]] = {
    "java.lang.Throwable": _EVERYTHING,
    "java.lang.Exception": _EVERYTHING,
    "java.lang.RuntimeException": _EVERYTHING,
    "java.io.IOException": _NETWORK,
    "java.net.ConnectException": ("connect",),
    "java.net.UnknownHostException": ("connect",),
    "java.net.SocketException": ("connect", "reset"),
    "java.net.SocketTimeoutException": ("timeout",),
    "java.net.http.HttpTimeoutException": ("timeout",),
    "java.util.concurrent.TimeoutException": ("timeout",),
    "feign.FeignException": _EVERYTHING,
    "feign.FeignException$FeignServerException": ("5xx",),
    "feign.RetryableException": _NETWORK,
    _WEB + "RestClientException": _EVERYTHING,
    _WEB + "ResourceAccessException": _NETWORK,
    _WEB + "HttpServerErrorException": ("5xx",),
    _REACTIVE + "WebClientRequestException": _NETWORK,
    _REACTIVE + "WebClientResponseException": ("5xx",),
} | {
    f"{family}${name}": (status,)
    for name, status in _BY_STATUS.items()
    for family in (
        "feign.FeignException",
        _WEB + ("HttpServerErrorException" if status >= "500" else "HttpClientErrorException"),
        _REACTIVE + "WebClientResponseException",
    )
}


def outcomes_of(classes: list[str]) -> tuple[list[str], list[str]]:
    """The outcomes, and the classes that stand for none that is known."""
    outcomes = dict.fromkeys(*_OUTCOMES.get(name, ()) for name in classes)
    return list(outcomes), [name for name in classes if name not in _OUTCOMES]
